"""Replacements for training, in their own module because the child process imports it."""

import time

from ninesight.console.training_run import TrainingResult


def train_stub_model(csv_path, rig_path, model_path):
    model_path.write_text("labels push none")
    return TrainingResult(takes={"push": 2}, held_out=None)


def read_take_after_its_deletion(csv_path, rig_path, model_path):
    while "gone.mcap" in csv_path.read_text():
        time.sleep(0.01)
    time.sleep(0.2)
    csv_path.with_name("gone.mcap").read_bytes()
    return train_stub_model(csv_path, rig_path, model_path)
