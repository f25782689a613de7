"""Home Assistant's MQTT discovery messages."""

import re
from collections.abc import Sequence

from ninesight.common.events import JsonObject

# The expiry is checked again on arrival, since a suspended broker or Home Assistant holds messages in its buffers.
_UNEXPIRED_LABEL = "{{ value_json.label if as_datetime(value_json.expires) > now() else '' }}"


def escape_topic_level(text: str) -> str:
    """Replace special characters by their code points, so that two names never share a topic."""
    return re.sub(r"[^A-Za-z0-9-]", lambda match: f"_{ord(match[0]):x}_", text)


def build_discovery_configs(site: str, topic: str, labels: Sequence[str], health_ttl_s: int) -> dict[str, JsonObject]:
    """Each configuration, by its topic below the discovery prefix."""
    node_id = f"ninesight_{escape_topic_level(site)}"
    configs: dict[str, JsonObject] = {
        f"sensor/{node_id}/health": {
            "name": "Health",
            "unique_id": f"{node_id}_health",
            "state_topic": f"{topic}/health",
            "value_template": "{{ value_json.state }}",
            "json_attributes_topic": f"{topic}/health",
            "expire_after": health_ttl_s,
            "entity_category": "diagnostic",
        }
    }
    if labels:
        # An event entity repeats its last event whenever it stops being unavailable. So it has no availability topic,
        # and is opt-in, since it also becomes unavailable while Home Assistant is disconnected from the broker.
        configs[f"event/{node_id}/gesture"] = {
            "name": "Gesture",
            "unique_id": f"{node_id}_gesture",
            "state_topic": f"{topic}/gesture",
            "event_types": labels,
            "enabled_by_default": False,
        }
    for label in labels:  # a device trigger has no state to restore
        configs[f"device_automation/{node_id}/{escape_topic_level(label)}"] = {
            "automation_type": "trigger",
            "type": "gesture",
            "subtype": label,
            "topic": f"{topic}/gesture",
            "value_template": _UNEXPIRED_LABEL,
            "payload": label,
        }
    device = {"identifiers": [node_id], "name": f"Ninesight {site}", "model": "Ninesight"}
    return {f"{path}/config": config | {"device": device} for path, config in configs.items()}
