"""LVC networks that learn a scale for each feature. The scales are then folded into the encoder."""

from typing import Any, ClassVar

from torch import Tensor, nn

from lvcnet import ops
from lvcnet.nn import KNNLVC, LVC, SLPLVC


class FeatureScaledLVC(LVC):
    """Multiplies its input, and any ramps after it, by `exp(log_feature_scales)`."""

    unscaled_class: ClassVar[type[LVC]]

    def __init__(self, *sizes: Any, **options: Any) -> None:
        super().__init__(*sizes, **options)
        layer = super().get_layer()
        size = self.in_features if layer is None else layer.weight.shape[1]
        self.log_feature_scales = nn.Parameter(self.centroids.new_zeros(size))

    def get_feature_scales(self) -> Tensor:
        return self.log_feature_scales[: self.in_features].exp()

    def get_layer(self) -> ops.Layer | None:
        """Return the layer of the scaled input: its edges move with it, and ramps are scaled."""
        layer = super().get_layer()
        if layer is None or layer.ramps is None:
            return layer
        sources, edges = layer.ramps
        edges = edges * self.get_feature_scales().index_select(0, sources)[:, None]
        ramp_scales = self.log_feature_scales[self.in_features :].exp()
        weight = layer.weight * nn.functional.pad(ramp_scales, (self.in_features, 0), value=1.0)
        return layer._replace(weight=weight, ramps=ops.Ramps(sources, edges))

    def get_head_spec(self) -> None:
        """Return None: the kernels support only the result of `remove_feature_scaling`."""

    def embed_rows(self, x: Tensor) -> Tensor:
        return super().embed_rows(x * self.get_feature_scales())

    def search_centroids(self, x: Tensor, k: int, keep: Tensor | None = None) -> ops.Neighbors:
        return super().search_centroids(x * self.get_feature_scales(), k, keep)

    def predict(self, x: Tensor) -> Tensor:
        return self(x).argmax(1)

    def remove_feature_scaling(self) -> LVC:
        """Return the equivalent network for features that are already multiplied by the scales."""
        network, state = self.unscaled_class(**self.get_config()), self.state_dict()
        del state["log_feature_scales"]
        if (layer := self.get_layer()) and layer.ramps:
            state |= {"linear.weight": layer.weight, "encoding.edges": layer.ramps.edges}
        network.load_state_dict(state)
        return network.eval()


class FeatureScaledKNNLVC(FeatureScaledLVC, KNNLVC):
    unscaled_class = KNNLVC


class FeatureScaledSLPLVC(FeatureScaledLVC, SLPLVC):
    unscaled_class = SLPLVC
