from typing import Literal

Dialect = Literal["salesforce", "spring", "unix"]
