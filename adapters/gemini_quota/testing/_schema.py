"""A small value that satisfies a schema, in JSON Schema or in Gemini's OpenAPI dialect."""

from typing import Any

from gemini_quota.testing._request import Json, member

_FORMATS = {
    "date": "2026-01-05",
    "date-time": "2026-01-05T12:00:00Z",
    "time": "12:00:00Z",
    "duration": "PT1S",
    "email": "someone@example.com",
    "uri": "https://example.com/",
    "uuid": "00000000-0000-4000-8000-000000000000",
}

# Past this depth only what is required is filled in, which ends a recursive schema.
_FULL_DEPTH = 6


def example(schema: Json) -> Any:
    return _example(schema, schema, 0)


def _example(schema: Json | bool, root: Json, depth: int) -> Any:
    if isinstance(schema, bool):
        return None
    deep = depth > _FULL_DEPTH
    if reference := schema.get("$ref") or schema.get("ref"):
        return _example(_resolve(reference, root), root, depth + 1)
    if "const" in schema:
        return schema["const"]
    if schema.get("enum"):
        return schema["enum"][0]
    if options := member(schema, "any_of") or schema.get("oneOf") or schema.get("allOf"):
        # An optional value lists null last.
        return _example(options[-1 if deep else 0], root, depth + 1)

    declared = schema.get("type") or ("object" if "properties" in schema else "string")
    match (declared if isinstance(declared, str) else declared[0]).lower():
        case "object":
            return {
                name: _example(value, root, depth + 1)
                for name, value in member(schema, "properties", {}).items()
                if not deep or name in schema.get("required", ())
            }
        case "array":
            wanted = max(int(member(schema, "min_items", 0)), 0 if deep else 1)
            count = min(wanted, int(member(schema, "max_items", wanted)))
            items = schema.get("prefixItems") or [schema.get("items", {})] * count
            return [_example(item, root, depth + 1) for item in items]
        case "integer":
            return int(_number(schema))
        case "number":
            return float(_number(schema))
        case "boolean":
            return True
        case "null":
            return None
        case _:
            text = "simulated".ljust(int(member(schema, "min_length", 0)), "x")
            longest = int(member(schema, "max_length", len(text)))
            return _FORMATS.get(schema.get("format", ""), text[:longest])


def _resolve(reference: str, root: Json) -> Json:
    for name in reference.split("/")[1:]:
        root = root[name]
    return root


def _number(schema: Json) -> float:
    above, below = schema.get("exclusiveMinimum"), schema.get("exclusiveMaximum")
    low, high = schema.get("minimum", above), schema.get("maximum", below)
    if low is not None and high is not None:
        return float(low + high) / 2
    if low is not None:
        return float(low + 1)
    return 1 if high is None else float(min(1, high - 1))
