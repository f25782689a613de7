"""Render self-contained HTML reports from Jinja2 templates that extend `templates/base.html`."""

import base64
import io
from typing import Any

from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined
from matplotlib.figure import Figure

# For `matplotlib.rc_context`. Labels hold users' text, in which `$` must not start a formula.
PLOT_STYLE: dict[Any, object] = {"text.parse_math": False, "font.size": 8}


def render_template(package_name: str, template_name: str, /, **context: object) -> str:
    """Render `templates/<template_name>` of the package `package_name`, with every value HTML-escaped."""
    loader = ChoiceLoader([PackageLoader(package_name), PackageLoader("ninesight_calibration")])
    environment = Environment(loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True)
    environment.filters["png_data_uri"] = _encode_png_data_uri
    return environment.get_template(template_name).render(context)


def _encode_png_data_uri(figure: Figure) -> str:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=100)
    return f"data:image/png;base64,{base64.b64encode(buffer.getvalue()).decode()}"
