"""Plots of the planes and of the threshold search. Matplotlib is imported on first use."""

from typing import TYPE_CHECKING, Any

from lvcnet import ops
from lvcnet.errors import InputError
from plc.module import PiecewiseLinear

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from lvcnet.report.model_view import Canvas

_MAX_PLOTTED_LINKS = 400


def draw_planes(canvas: "Canvas") -> dict[str, Any]:
    """Draw the planes, prototypes and Tomek links, and return the legend handles by label.

    A model loaded from a file has no prototypes or links, so only its planes are drawn.
    """
    from matplotlib.collections import LineCollection
    from matplotlib.lines import Line2D
    from matplotlib.patches import Patch

    network, plot_data = canvas.model.network, canvas.model.transient.plot_data
    assert isinstance(network, PiecewiseLinear)
    grid_size = round(len(canvas.points) ** 0.5)
    grid_x, grid_y = canvas.points.reshape(grid_size, grid_size, 2).transpose(2, 0, 1)
    line_width = 0.8 if network.n_planes < 30 else 0.3
    grid_distances = network.compute_signed_distances(canvas.grid).T.reshape(
        -1, grid_size, grid_size
    )
    for distances in grid_distances.numpy():
        if distances.min() < 0 < distances.max():
            canvas.ax.contour(grid_x, grid_y, distances, [0], colors="black", linewidths=line_width)
    handles: dict[str, Any] = {"plane": Line2D([], [], color="black", lw=0.8)}
    if plot_data:
        prototypes = plot_data["prototypes"]
        if canvas.view.project is None:
            grid_indices = ops.nearest(prototypes, canvas.grid).indices[:, 0]
            coordinates = canvas.points[grid_indices.numpy()]
        else:
            coordinates = canvas.view.project(prototypes)
        links = plot_data["links"][-_MAX_PLOTTED_LINKS:].numpy()  # the shortest links are last
        style: dict[str, Any] = {"color": "crimson", "lw": 1.0 if len(links) < 100 else 0.3}
        canvas.ax.add_collection(LineCollection(list(coordinates[links]), **style))
        handles["prototype"] = canvas.draw_markers(coordinates, plot_data["labels"].numpy())
        handles["Tomek link"] = Line2D([], [], **style)
    if len(network.occupied):
        handles["rejected"] = Patch(color="gray", alpha=0.25)
    return handles


def plot_mdl_curve(classifier: Any, ax: "Axes | None" = None) -> "Axes":
    """Plot the description length against ``max_local_error``.

    Each point is annotated with its number of hyperplanes, and a vertical line marks the selected
    threshold.

    Parameters
    ----------
    classifier : PiecewiseLinearClassifier
        A classifier fitted with ``recipe="paper"`` or ``recipe="tuned"``.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default, a new figure is created.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that contain the plot.

    Raises
    ------
    InputError
        If the classifier's recipe does not search over ``max_local_error``.
    """
    from lvcnet.report.style import get_axes

    metadata = classifier.model_.training.metadata
    if "mdl_curve" not in metadata:
        raise InputError(
            "classifier has no MDL curve, because its recipe does not search over max_local_error. "
            "Fit a PiecewiseLinearClassifier with recipe='paper' or recipe='tuned'"
        )
    ax, curve = get_axes(ax), classifier.mdl_curve_
    ax.plot(curve["max_local_error"], curve["description_length"], marker="o")
    points = curve[["max_local_error", "n_hyperplanes", "description_length"]].to_numpy()
    for threshold, plane_count, length in points:
        position = threshold, length
        ax.annotate(f"{plane_count:.0f}", position, xytext=(4, 5), textcoords="offset points")
    label = "chosen" if classifier.recipe == "paper" else "refined from here"
    ax.axvline(metadata["max_local_error"], color="gray", ls=":", label=label)
    ax.set(xlabel="max_local_error", ylabel="bits", title="Description length, with planes")
    ax.legend()
    return ax
