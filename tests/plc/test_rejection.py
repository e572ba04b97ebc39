"""Only the paper's recipes reject a row for being in a region with no training row."""

import numpy as np
import pytest

from lvcnet import load
from lvcnet.ops.head_spec import has_reject_mode
from lvcnet.uncertainty.ood import REASON_TEXTS, RejectReason
from plc import PiecewiseLinearClassifier
from tests.conftest import FORMAT_2, make_blobs


@pytest.mark.parametrize("settings", [{"steps": 100}, {"recipe": "rules"}], ids=["tuned", "rules"])
def test_tuned_recipes_accept_ordinary_rows(settings, tmp_path):
    x, y = make_blobs(1500, 10, 12, spread=2)
    model = PiecewiseLinearClassifier(teacher="none", random_state=0, **settings)
    model.fit(x[:500], y[:500]).save(tmp_path / "model")
    model, rows = load(tmp_path / "model"), x[500:]
    for use_kernels in True, False:
        model.model_.use_kernels = use_kernels
        assert model.accepts(rows).mean() >= 0.99
        assert not model.accepts(1000 * rows).any()
        assert not model.accepts(np.nan * rows).any()


@pytest.mark.parametrize("recipe", ["paper", "park_sklansky"])
def test_paper_recipes_reject_empty_regions(recipe):
    x, y = make_blobs(600, 4, 4, spread=2)
    model = PiecewiseLinearClassifier(recipe=recipe, random_state=0).fit(x[:100], y[:100])
    reasons = model.reject_reasons(x[100:])["reject_reason"]
    assert (reasons == REASON_TEXTS[RejectReason.EMPTY_REGION]).any()


def test_tuned_model_from_format_2_keeps_its_reject_mode():
    assert has_reject_mode(load(FORMAT_2 / "plc.safetensors").module_.get_head_spec())
