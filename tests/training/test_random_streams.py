"""The random streams are independent and fixed, so a seed gives the same model in every release."""

import numpy as np
import pytest
import torch

from lvcnet.random_streams import RandomStream

SEED = 42
# For each stream: the `indices` of `make_generator`, and the entropy of its `SeedSequence`.
EXPECTED_ENTROPY = {
    "INITIALIZATION": ((), [42, 0]),
    "EPOCH": ((7,), [42, 1, 7]),
    "CENTROID_INITIALIZATION": ((), [42, 2, 1, 0]),
    "INPUT_NOISE": ((), [42, 2, 2, 0]),
    "HYPERPLANE_INITIALIZATION": ((), [42, 2, 3, 0]),
    "PERMUTATION_IMPORTANCE": ((), [42, 2, 4, 0]),
    "DATA_LOADER": ((), [42, 2, 5, 0]),
    "REPLAY_SAMPLES": ((), [42, 2, 6, 0]),
    "AUGMENTATION": ((), [42, 2, 7, 0]),
    "TEACHER_FOLD": ((13,), [42, 2, 8, 13]),
    "LABEL_NOISE": ((), [42, 2, 9, 0]),
    "TEACHER_RESAMPLING": ((), [42, 2, 10, 0]),
}


def draw_integers(generator):
    return tuple(torch.randint(2**62, (4,), generator=generator).tolist())


@pytest.mark.parametrize("stream", RandomStream, ids=lambda stream: stream.name)
def test_stream_entropy_is_fixed(stream):
    indices, entropy = EXPECTED_ENTROPY[stream.name]
    expected_seed = int(np.random.SeedSequence(entropy).generate_state(1)[0])
    expected = draw_integers(torch.Generator().manual_seed(expected_seed))
    assert draw_integers(stream.make_generator(SEED, *indices)) == expected


def test_draws_differ_across_streams_seeds_and_indices():
    draws = []
    for stream in RandomStream:
        is_indexed = bool(EXPECTED_ENTROPY[stream.name][0])
        index_tuples = [(index,) for index in range(12)] if is_indexed else [()]
        for seed in range(3):
            draws += [
                draw_integers(stream.make_generator(seed, *indices)) for indices in index_tuples
            ]
    assert len(set(draws)) == len(draws)
