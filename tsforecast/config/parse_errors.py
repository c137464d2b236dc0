"""jsonargparse's errors as messages for users."""

import re

from jsonargparse import ArgumentParser

from tsforecast.errors import format_suggestion


def describe_parse_error(message: str, parser: ArgumentParser) -> str:
    """Return the `message` of `parser` on one line, with a remedy."""
    message = " ".join(message.split()).rstrip(".")
    # Keep only the first of a union type's errors.
    message = re.sub(r"Does not validate .*? Errors: - (.*?) - Expected .*", r"\1", message)
    if re.search("'model' is required|are required: model", message):
        return "No model is set. Pass a config, such as --config configs/tft_btc.yaml."
    if "Problems parsing config" in message:
        cause = message.partition(": ")[2].replace(' in "<unicode string>"', "")
        return f"A --config file is not valid YAML: {cause}. Correct it."
    unknown = re.search(r"(?:[Kk]ey|[Oo]ption) '([^']+)'|arguments: --([\w.]+)", message)
    keys = list(parser.get_defaults().keys())
    hint = ""
    if unknown and (name := unknown[1] or unknown[2]) not in keys:
        hint = format_suggestion(name, keys + [key.rpartition(".")[2] for key in keys])
    return f"{message}.{hint} `tsforecast fit --help` lists the settings."
