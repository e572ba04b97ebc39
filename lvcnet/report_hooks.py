"""The report hooks of the LVC models."""

from typing import TYPE_CHECKING

from lvcnet.nn import LVC
from lvcnet.registry import ReportHooks

if TYPE_CHECKING:
    from matplotlib.artist import Artist

    from lvcnet.report.model_view import Canvas


def draw_centroids(canvas: "Canvas") -> dict[str, "Artist"]:
    """Draw the centroids on `canvas`, and return their legend entry.

    A centroid may have no preimage in the input space, so it is drawn at the nearest input.
    """
    network = canvas.model.network
    assert isinstance(network, LVC)
    labels = network.labels.numpy()
    if canvas.view.project is None:
        is_visible = network.get_active_centroid_mask().numpy()
        positions = canvas.points[network.find_nearest_rows(canvas.grid, 1)[:, 0].numpy()]
    else:
        row_indices = network.find_nearest_rows(canvas.x, 1, canvas.y)[:, 0].numpy()
        is_visible, positions = row_indices >= 0, canvas.view.coordinates[row_indices]
    legend_handle = canvas.draw_markers(positions[is_visible], labels[is_visible])
    return {"centroid, at its\nnearest input": legend_handle}


REPORT_HOOKS = ReportHooks(draw=draw_centroids)
