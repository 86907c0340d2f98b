"""Queries the emulator through Snowflake's Python connector.

Usage: python_connector.py URL PRIVATE_KEY_FILE
"""

import os
import sys
from datetime import date, datetime, time, timedelta, timezone
from decimal import Decimal
from importlib.metadata import version
from urllib.parse import urlparse

# Both must be set before the import. By default the connector loads a native
# library, and probes cloud metadata addresses at login.
os.environ["SNOWFLAKE_DISABLE_PLATFORM_DETECTION"] = "true"
os.environ["SNOWFLAKE_DISABLE_MINICORE"] = "true"

if not version("snowflake-connector-python").startswith("4."):
    sys.exit("install snowflake-connector-python 4.x: these switches are known to work only there")

import snowflake.connector  # noqa: E402


def expect(got: object, want: object) -> None:
    if got != want:
        sys.exit(f"got  {got!r}\nwant {want!r}")


def main(url: str, key_file: str) -> None:
    address = urlparse(url)
    with snowflake.connector.connect(
        protocol=address.scheme,
        host=address.hostname,
        port=address.port,
        account="sluice-local",
        user="SLUICE",
        private_key_file=key_file,
        warehouse="LOCAL",
        database="SLUICE",
        platform_detection_timeout_seconds=0.0,
        disable_ocsp_checks=True,
        paramstyle="qmark",
    ) as connection:
        cursor = connection.cursor()
        cursor.execute(
            "CREATE TABLE t (i INT, n NUMBER(30,2), f FLOAT, s STRING, b BOOLEAN, x BINARY,"
            " d DATE, t TIME, ntz TIMESTAMP_NTZ, tz TIMESTAMP_TZ)"
        )
        zoned = datetime(2026, 3, 9, 14, 5, 6, 789, timezone(timedelta(hours=5, minutes=30)))
        row = (
            1, Decimal("1234567890123456789012345678.90"), 0.1, "Zoë", True, b"\x00\xff",
            date(1969, 12, 31), time(14, 5, 6, 789), datetime(1969, 12, 31, 23, 59, 58, 750000),
        )  # fmt: skip
        cursor.execute("INSERT INTO t VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)", (*row, ("TIMESTAMP_TZ", zoned)))
        cursor.executemany("INSERT INTO t (i) VALUES (?)", [(2,), (3,)])
        expect(cursor.rowcount, 2)
        connection.commit()

        rows = cursor.execute("SELECT * FROM t ORDER BY i").fetchall()
        expect(rows[:2], [(*row, zoned), (2, *[None] * 9)])
        expect(rows[0][-1].utcoffset(), zoned.utcoffset())

        cursor.execute(
            "CREATE DYNAMIC TABLE total TARGET_LAG = '1 minute' WAREHOUSE = LOCAL"
            " AS SELECT OBJECT_CONSTRUCT('sum', SUM(i)) AS v FROM t"
        )
        expect(cursor.execute("SELECT v FROM total").fetchall(), [('{\n  "sum": 6\n}',)])
        shown = connection.cursor(snowflake.connector.DictCursor).execute("SHOW DYNAMIC TABLES").fetchone()
        expect((shown["target_lag"], type(shown["data_timestamp"])), ("1 minute", datetime))

        try:
            cursor.execute("SELECT * FROM missing")
            sys.exit("a missing table was found")
        except snowflake.connector.ProgrammingError as error:
            expect((error.errno, error.sqlstate), (2003, "42S02"))


if __name__ == "__main__":
    main(*sys.argv[1:])
