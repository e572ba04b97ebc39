"""The role of each column in a training table, and any constraints on its effect."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class MonotonicConstraints:
    """How the probability of one of two classes may change when a numeric column rises."""

    class_index: int
    directions: dict[str, int]  # by column name: 1 if it never falls, -1 if it never rises

    def get_direction(self, name: str, class_index: int) -> int:
        """Return the direction of column `name` for the class `class_index`, or 0 for none."""
        return self.directions.get(name, 0) * (1 if class_index == self.class_index else -1)


@dataclass(frozen=True)
class TableSchema:
    """Column names by role."""

    inputs: list[str]  # all input columns in file order, dropped ones included
    target: str
    identifiers: list[str] = field(default_factory=list)  # dropped columns that identify a row
    # Text columns with mostly unique values. They are identifiers unless they predict the target.
    candidate_identifiers: list[str] = field(default_factory=list)
    declared_categorical: list[str] = field(default_factory=list)  # by option or by dtype
    weight_column: str | None = None
    group_column: str | None = None
    # Whether `partial_fit` batches follow, which may bring new classes or a wider column range.
    is_incremental: bool = False
    constraints: MonotonicConstraints | None = None
