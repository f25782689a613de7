"""Rebuild the files in training/weights from simulated motion."""

from pathlib import Path
from tempfile import TemporaryDirectory

from ninesight.training.encoder import ENCODER_PATH
from ninesight.training.trajectories.banks import write_banks
from ninesight.training.trajectories.dataset import write_dataset
from ninesight.training.trajectories.fit import fit_encoder

with TemporaryDirectory() as directory:
    write_dataset(dataset_path := Path(directory, "dataset.npz"))
    fit_encoder(dataset_path, ENCODER_PATH)
write_banks()
