"""Named, independent random streams derived from one seed."""

from enum import Enum, unique

import numpy as np
import torch


@unique
class RandomStream(Enum):
    """One consumer of random numbers. Changing a value changes every model trained with a seed.

    A value is the entropy that follows the seed in a `numpy.random.SeedSequence`. Its first entry
    counts the remaining entries, the `indices` of `make_generator` included.
    """

    INITIALIZATION = (0,)
    EPOCH = (1,)  # indexed by the epoch number
    CENTROID_INITIALIZATION = (2, 1, 0)
    INPUT_NOISE = (2, 2, 0)
    HYPERPLANE_INITIALIZATION = (2, 3, 0)
    PERMUTATION_IMPORTANCE = (2, 4, 0)
    DATA_LOADER = (2, 5, 0)
    REPLAY_SAMPLES = (2, 6, 0)
    AUGMENTATION = (2, 7, 0)
    TEACHER_FOLD = (2, 8)  # indexed by the fold's first holdout row
    LABEL_NOISE = (2, 9, 0)
    TEACHER_RESAMPLING = (2, 10, 0)

    def make_generator(self, seed: int, *indices: int) -> torch.Generator:
        """Create a CPU generator that depends only on this stream, `seed` and `indices`.

        No generator state has to be checkpointed, so a resumed fit is exact.
        """
        state = np.random.SeedSequence([seed, *self.value, *indices]).generate_state(1)
        return torch.Generator().manual_seed(int(state[0]))
