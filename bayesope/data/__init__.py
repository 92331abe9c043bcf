"""The released path of the record that users' models take."""
