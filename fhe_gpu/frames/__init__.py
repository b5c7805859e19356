"""Encrypted tables, with pandas' meaning."""

from .column import EncryptedColumn
from .schema import table
from .statistic import EncryptedStatistic
from .tabular import EncryptedTable

__all__ = ["EncryptedColumn", "EncryptedStatistic", "EncryptedTable", "table"]
