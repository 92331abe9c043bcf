"""Quick fits for the tests of the posterior."""

from bayesope.cells.reduction import reduce_tables
from bayesope.options.model import SamplerSettings
from bayesope.options.reading import ReadOptions
from bayesope.shift.independent_sampling import sample_independent

SHORT = SamplerSettings(num_chains=1, num_warmup=40, num_samples=200, thinning=1, retries=0)
BRIEF = SamplerSettings(num_chains=2, num_warmup=60, num_samples=300, thinning=1, retries=0)


def reduction_of(world):
    return reduce_tables(world.log, world.target, options=ReadOptions())


def independent_draws(cells):
    return sample_independent(cells, None, settings=SHORT)
