# Real dbt-snowflake parses an exported project, and runs its freshness rules and
# tests against the emulator. It needs Python 3.11 or later.
venv=$ci_cache/python/dbt-$(cksum <.ci/dbt/requirements.txt | cut -d' ' -f1)
if [[ ! -e $venv/installed ]]; then
  python3 -m venv --clear "$venv"
  "$venv/bin/pip" install --quiet --disable-pip-version-check --only-binary :all: --no-deps --requirement .ci/dbt/requirements.txt
  touch "$venv/installed"
fi
after build
SLUICE_DBT=$venv/bin/dbt go test -count=1 -run TestRealDBT ./internal/e2e
