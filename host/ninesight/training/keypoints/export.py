"""Writes the trained networks as ONNX files with 16-bit weights, which onnxruntime widens when it loads them."""

from pathlib import Path

import numpy as np
import onnx
import torch
from onnx import helper, numpy_helper
from torch import nn

from ninesight.tracking.crops import DETECTOR_CHANNEL_COUNT, POSE_CHANNEL_COUNT, POSE_CROP_SIZE


def export_networks(networks: nn.ModuleDict, output_directory: Path) -> None:
    networks = networks.cpu().to(memory_format=torch.contiguous_format).eval()
    crop = torch.zeros((1, POSE_CHANNEL_COUNT, *POSE_CROP_SIZE[::-1]), dtype=torch.uint8)
    names = {"input_names": ["crop", "parallax"], "output_names": ["heatmaps", "depths_m", "body"]}
    program = torch.onnx.export(networks["keypoints"], (crop, torch.ones(1)), **names, verbose=False)
    _save_compact(program.model_proto, output_directory / "keypoints.onnx")

    crop = torch.zeros((1, DETECTOR_CHANNEL_COUNT, 48, 64), dtype=torch.uint8)
    shapes = [{2: 8 * torch.export.Dim("rows"), 3: 8 * torch.export.Dim("columns")}]
    names = {"input_names": ["crop"], "output_names": ["logits"]}
    program = torch.onnx.export(networks["detector"], (crop,), **names, dynamic_shapes=shapes, verbose=False)
    _save_compact(program.model_proto, output_directory / "detector.onnx")


def _save_compact(model: onnx.ModelProto, path: Path) -> None:
    graph = model.graph
    for tensor in graph.initializer:
        if tensor.data_type == onnx.TensorProto.FLOAT and len(tensor.dims) > 1:
            name = tensor.name
            tensor.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(tensor).astype(np.float16), f"{name}.half"))
            graph.node.insert(0, helper.make_node("Cast", [tensor.name], [name], to=onnx.TensorProto.FLOAT))
    # The exporter's annotations hold stack traces with local paths.
    del graph.value_info[:]
    for part in (graph, *graph.node, *graph.input, *graph.output, *graph.initializer):
        del part.metadata_props[:]
    onnx.save(model, path)
