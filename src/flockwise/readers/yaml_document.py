"""Loading of YAML text, with one-line errors and detection of duplicate keys."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import yaml

SHADOWED_TAG = "!shadowed"
MERGE_TAG = "tag:yaml.org,2002:merge"


@dataclass(frozen=True, eq=False)
class ShadowedKey:
    """A placeholder for the key `name`, which occurs again in the same mapping on a later `line`."""

    name: str
    line: int


class _Loader(yaml.SafeLoader):
    """A YAML loader that retains the earlier values of a duplicate key, each under a `ShadowedKey`.

    The key itself has its last value, as in Crazyswarm2.
    """

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        """Return the next mapping, with all but the last occurrence of each key tagged as shadowed."""
        node = super().compose_mapping_node(anchor)
        last_keys = {key.value: key for key, _ in node.value if isinstance(key, yaml.ScalarNode)}
        for index, (key, value) in enumerate(node.value):
            if isinstance(key, yaml.ScalarNode) and key.tag != MERGE_TAG and key is not last_keys[key.value]:
                mark = last_keys[key.value].start_mark
                node.value[index] = yaml.ScalarNode(SHADOWED_TAG, key.value, mark, mark), value
        return node


_Loader.add_constructor(SHADOWED_TAG, lambda _, node: ShadowedKey(node.value, node.start_mark.line + 1))


def validate_duplicate_keys(
    mapping: dict[Any, Any], is_redundant: Callable[[str, Any], bool], subject: str
) -> None:
    """Raise `ValueError` for a shadowed entry of `mapping`, unless `is_redundant(key, value)`."""
    for key, value in mapping.items():
        if isinstance(key, ShadowedKey) and not is_redundant(key.name, value):
            raise ValueError(
                f"line {key.line}: '{key.name}' is given twice, which hides or changes {subject}; remove one"
            )


def load_yaml(text: str) -> object:
    """Return the plain data in `text`. Raise `ValueError` if it is not valid YAML."""
    try:
        return yaml.load(text, _Loader)
    except yaml.MarkedYAMLError as error:
        line = f"line {error.problem_mark.line + 1}" if error.problem_mark else "it"
        raise ValueError(f"{line} is not plain YAML: {error.problem}") from None
    except (yaml.YAMLError, RecursionError):
        raise ValueError("it is not plain YAML") from None
