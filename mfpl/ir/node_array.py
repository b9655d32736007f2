"""A step's coefficient with one value per node."""

from hashlib import sha256
from typing import Any

import numpy as np
from pydantic_core import core_schema

from mfpl.ir.grid import Array


class NodeArray:
    """Read-only float64 `values`, compared and hashed by content.

    A scheme file holds only its `key`. Pydantic's context maps keys to arrays in both directions.
    """

    def __init__(self, values: Array) -> None:
        self.values = np.array(values, np.float64).ravel()
        self.values.flags.writeable = False
        self.key = sha256(self.values.data).hexdigest()[:24]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, NodeArray) and other.key == self.key

    def __hash__(self) -> int:
        return hash(self.key)

    def __repr__(self) -> str:
        return f"NodeArray({self.key})"

    @classmethod
    def __get_pydantic_core_schema__(cls, *_: Any) -> Any:
        """Return a schema that serializes the `key`, and keeps the values in the context."""

        def store_array(array: NodeArray, info: Any) -> str:
            info.context[array.key] = array.values
            return array.key

        return core_schema.with_info_plain_validator_function(
            lambda key, info: cls(info.context[key]),
            serialization=core_schema.plain_serializer_function_ser_schema(
                store_array, info_arg=True
            ),
        )
