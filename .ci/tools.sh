# Sourced before each step. Each function installs one pinned tool, unless it is
# in the cache already, and puts it first on PATH.

ci_cache=${SLUICE_CI_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/sluice-ci}

# go_tool NAME PACKAGE VERSION builds the tool from source.
go_tool() {
  local bin="$ci_cache/go/$1-$3-$(go env GOVERSION)"
  [[ -x $bin/$1 ]] || GOBIN=$bin go install "$2@$3"
  PATH=$bin:$PATH
}

# conda_tool NAME VERSION takes conda-forge's build. It fails without micromamba,
# so follow it with `|| go_tool ...` where there is that slower way.
conda_tool() {
  local prefix="$ci_cache/conda/$1-$2"
  if [[ ! -e $prefix/installed ]]; then
    command -v micromamba >/dev/null || return
    rm -rf "$prefix"
    micromamba create --yes --quiet --prefix "$prefix" --channel conda-forge "$1=$2" || return
    touch "$prefix/installed"
  fi
  PATH=$prefix/bin:$PATH
}

# module_version MODULE prints the version that go.mod selects.
module_version() { go list -m -f '{{.Version}}' "$1"; }
