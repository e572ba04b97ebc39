"""Knowledge distillation: teachers, data augmentation and the transfer set."""

from lvcnet.distillation.teacher import SoftTargets, Teacher, TransferSamples

__all__ = ["SoftTargets", "Teacher", "TransferSamples"]
