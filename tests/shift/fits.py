"""Quick fits for the tests of the posterior."""

from bayesope.cells.reduction import reduce_tables
from bayesope.columns.read_options import ReadOptions
from bayesope.sampling.settings import SamplerSettings
from bayesope.shift.independent import sample_shift

SHORT = SamplerSettings(num_chains=1, num_warmup=40, num_samples=200, thinning=1, retries=0)
BRIEF = SamplerSettings(num_chains=2, num_warmup=60, num_samples=300, thinning=1, retries=0)


def reduction_of(world):
    return reduce_tables(world.log, world.target, options=ReadOptions())


def independent_draws(cells):
    return sample_shift(cells, None, settings=SHORT)
