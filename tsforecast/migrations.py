"""Upgrades the content of older files in memory, so that loaders know only the current format.

Version 1 was written by 0.1.0 and 0.2.0. Every key that either may lack gets its value here.
"""

import re
from typing import Any

Content = dict[str, Any]


def migrate_model(content: Content) -> Content:
    """Upgrade `model.ckpt`."""
    if content["format_version"] > 1:
        return content
    return {"code": {}, "profile": None} | content | {"panel": _migrate_panel(content["panel"])}


def migrate_fold_data(content: Content) -> Content:
    """Upgrade `details/folds.pt`."""
    if content["format_version"] > 1:
        return content
    return content | {"panel": _migrate_panel(content["panel"]), "encodings": None}


def migrate_metadata(content: Content) -> Content:
    """Upgrade `details/facts.json`, which had a suspected leak only as a warning."""
    if content["format_version"] > 1:
        return content
    blend = ["blend"] if content["evaluation"]["blend"] else []
    suspicions = [
        {
            "column": column,
            "evidence": f"changes only when a {period} begins",
            "models": [content["model"], *content["baselines"], *blend],
        }
        for message, _ in content["remarks"]
        if message.startswith("Possible leak: ")
        for column, period in re.findall(r"'(.+?)' \((year|quarter|month|week)\)", message)
    ]
    return {"suspicions": suspicions, "untested_series": []} | content


def migrate_run_record(content: Content) -> Content:
    """Upgrade `run.json`, whose identity had the quantiles in the config's order."""
    if content["format_version"] > 1:
        return content
    identity = content["identity"]
    return content | {"identity": identity | {"quantiles": sorted(identity["quantiles"])}}


def _migrate_panel(panel: Content) -> Content:
    frequency = {"month_rules": (), "session_offsets": ()} | panel["rhythm"]
    has_profile = panel.get("is_profile_derived", True) and "seasonal_profile" in panel["inputs"]
    return panel | {"rhythm": frequency, "target_offsets": ["seasonal_profile"] * has_profile}
