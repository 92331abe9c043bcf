"""The paper's model: mappers that err independently, given the intent."""
