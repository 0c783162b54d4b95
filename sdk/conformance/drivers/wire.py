"""JSON lines between the suite and a driver. What JSON or JavaScript would lose gets a tag."""

import base64
import json
import math
from dataclasses import is_dataclass
from datetime import datetime


def dumps(message):
    return json.dumps(_tag(message))


def loads(line):
    return json.loads(line, object_hook=_untag)


def _tag(value):
    match value:
        case _ if is_dataclass(value):
            return {name.removesuffix("_"): _tag(field) for name, field in vars(value).items()}
        case datetime():
            return value.isoformat()
        case dict():
            return {key: _tag(member) for key, member in value.items()}
        case list() | tuple():
            return [_tag(item) for item in value]
        case bytes():
            return {"$bytes": base64.b64encode(value).decode()}
        case int() if abs(value) >= 2**53:
            return {"$bigint": str(value)}
        case float() if not math.isfinite(value):
            return {"$float": json.dumps(value)}
    return value


def _untag(value):
    match value:
        case {"$bytes": text}:
            return base64.b64decode(text)
        case {"$bigint": digits}:
            return int(digits)
        case {"$float": text}:
            return float(text)
    return value
