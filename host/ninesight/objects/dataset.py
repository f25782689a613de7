"""A labelled set of captures."""

from dataclasses import dataclass

from ninesight.objects.capture import Capture
from ninesight.objects.model import InputGeometry, Method, SampleOrigin


@dataclass(frozen=True)
class ObjectDataset:
    captures: list[Capture]
    origins: list[SampleOrigin]  # one for each capture
    optics: InputGeometry

    def train_model(self, method: Method, grey: bool = False) -> bytes:
        """Return the content of a model file, trained on all images. It uses colour if allowed and present in all."""
        from ninesight.objects.training import fit_model  # deferred: classification does not need scikit-learn

        colour = not grey and all(capture.has_colour for capture in self.captures)
        images = [image for capture in self.captures for image in capture.images]
        origins = [origin for capture, origin in zip(self.captures, self.origins, strict=True) for _ in capture.images]
        return fit_model(images, origins, method, colour, self.optics)
