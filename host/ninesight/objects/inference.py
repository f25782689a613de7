"""Run part of a graph during training, so that training and the exported model use the same nodes."""

import numpy as np
from numpy.typing import NDArray

from ninesight.common.onnx_file import create_session
from ninesight.common.onnx_graph import Graph
from ninesight.objects.images import BATCH_SIZE, Images


def run_nodes(graph: Graph, input_name: str, output_name: str, images: Images) -> NDArray[np.float32]:
    """Return the tensor `output_name` for `images`. Nodes up to the one that produces `input_name` are left out."""
    start = next((index + 1 for index, node in enumerate(graph.nodes) if input_name in node.output), 0)
    subgraph = Graph()
    subgraph.nodes, subgraph.constants = graph.nodes[start:], graph.constants
    session = create_session(subgraph.export({input_name: ["n", *images.shape[1:]]}, {output_name: ["n", "values"]}))
    batches = (images[offset : offset + BATCH_SIZE] for offset in range(0, len(images), BATCH_SIZE))
    return np.concatenate([session.run(None, {input_name: batch})[0] for batch in batches])
