"""A reference implementation of section 2.2, with one threshold and one trial at a time."""

import numpy as np
import torch

from plc import window


def train_plane(x, sides, plane):
    """Run window training for one plane, on a centered and scaled copy of its rows."""
    center = x.mean(0)
    scale = (x - center).square().sum(1).mean().clamp_min(1e-12).sqrt()
    local_x = (x - center) / scale
    normal, offset = plane[:-1], (plane[-1] + plane[:-1] @ center) / scale
    best_plane, min_error_count = None, len(x) + 1
    for step in range(window.STEP_COUNT + 1):
        normal, offset = normal / normal.norm(), offset / normal.norm()
        margins = sides * (local_x @ normal + offset)
        error_count = int((margins <= window.MARGIN_TOLERANCE).sum())
        if error_count < min_error_count:
            best_plane = torch.cat([normal, (offset * scale - normal @ center)[None]])
            min_error_count = error_count
        active_sides = sides * (margins.abs() < window.INITIAL_WINDOW * window.WINDOW_DECAY**step)
        normal = normal + window.LEARNING_RATE * (active_sides @ local_x) / len(x)
        offset = offset + window.LEARNING_RATE * active_sides.sum() / len(x)
    return best_plane, min_error_count / len(x)


def construct_planes(x, prototypes, links, max_local_error):
    """Return the planes for one threshold. `links` must be sorted, longest first."""
    points, labels = prototypes.points.double().numpy(), prototypes.labels.tolist()
    endpoints, clusters = links.tolist(), prototypes.cluster_indices.numpy()
    link_centers = points[links.numpy()].mean(1)

    def train_on_clusters(positive, negative, plane):
        sides = np.isin(clusters, list(positive)) * 1.0 - np.isin(clusters, list(negative))
        row_indices = np.flatnonzero(sides)
        return train_plane(x[row_indices], torch.from_numpy(sides[row_indices]).to(x), plane)

    remaining, planes = list(range(len(endpoints))), []
    while remaining:
        link = remaining.pop(0)
        p, n = endpoints[link]
        normal = (points[p] - points[n]) / np.linalg.norm(points[p] - points[n])
        bisector = x.new_tensor([*normal, -normal @ link_centers[link]])
        positive, negative = {p}, {n}
        link_distances = np.full(len(endpoints), np.inf, np.float32)
        plane, _ = train_on_clusters(positive, negative, bisector)
        while link is not None:
            center_distances = ((link_centers - link_centers[link]) ** 2).sum(1)
            link_distances = np.minimum(link_distances, center_distances.astype(np.float32))
            projections = (points @ plane[:-1].double().numpy()).tolist()
            order = link_distances[remaining].argsort(kind="stable")
            link, canceled_count = None, 0
            for candidate in np.array(remaining, int)[order].tolist():
                p, n = endpoints[candidate]
                if projections[p] < projections[n]:
                    p, n = n, p
                if {p, n} & positive and {p, n} & negative:
                    link = candidate
                    break
                if p in negative or n in positive:
                    continue
                trial_sets = positive | {p}, negative | {n}
                if all(len({labels[index] for index in side}) > 1 for side in trial_sets):
                    continue
                trial_plane, local_error = train_on_clusters(*trial_sets, plane)
                if local_error <= max_local_error:
                    link, plane, (positive, negative) = candidate, trial_plane, trial_sets
                    break
                canceled_count += 1
                if canceled_count > 2 * x.shape[1]:
                    break
            if link is not None:
                remaining.remove(link)
        planes.append(plane)
    return torch.stack(planes)
