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
  [[ -e $prefix/installed ]] || command -v micromamba >/dev/null || return
  alone conda conda_install "$prefix" "$1=$2" || return
  PATH=$prefix/bin:$PATH
}

conda_install() {
  [[ -e $1/installed ]] && return
  rm -rf "$1"
  micromamba create --yes --quiet --prefix "$1" --channel conda-forge "$2" && touch "$1/installed"
}

# alone NAME COMMAND... runs a command while no other step runs one of that name.
alone() (
  until mkdir "$ci_state/$1.lock" 2>/dev/null; do sleep 1; done
  trap "rmdir '$ci_state/$1.lock'" EXIT
  "${@:2}"
)

# after STEP waits for an earlier step, if it is part of this run. Two steps that
# compile at once would each compile everything.
after() {
  while [[ -e $ci_state/$1.pending ]]; do sleep 1; done
}

# module_version MODULE prints the version that go.mod selects.
module_version() { go list -m -f '{{.Version}}' "$1"; }
