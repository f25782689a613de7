import re
from pathlib import Path

import numpy as np

from ninesight.evaluation.report import render_report
from ninesight.evaluation.results import EvaluationResult
from ninesight.takes import Annotation


def test_accuracy_is_never_rounded_up():
    predictions = np.array([["wave"] * 24_999 + ["none"]])
    result = EvaluationResult("integral", "clean", 10, 160, [Annotation(Path(), "wave", "a")] * 25_000, predictions)
    assert result.summary == "99.9%" and result.to_record()["accuracy"] < 1


def test_labels_and_the_title_are_escaped_and_the_matrix_has_row_percentages():
    annotations = [Annotation(Path(), "<script>$x^", "1"), Annotation(Path(), "挥手", "2")]
    predictions = np.array([["none", "挥手"], ["<script>$x^", "挥手"]])
    result = EvaluationResult("integral", "clean", 10, 160, annotations, predictions)
    html = render_report("<b>.csv", [result], 10, [], dict.fromkeys(annotations, 0.0))
    assert "<script>" not in html and "<b>" not in html and "&lt;script&gt;$x^" in html and "挥手" in html
    assert "75.0% ± 25.0" in html
    assert re.findall(r"<td style[^>]*>(\d*)</td>", html) == ["50", "", "50", "", "100", ""]
