#!/bin/sh
# A device that stores each reading once, through outages and power cuts, with
# nothing but a POSIX shell, curl and sync. See ../README.md.
#
#   device.sh record   keep the JSON rows on standard input as one batch
#   device.sh upload   send what is kept; exit 1 means "run me again later"
#
# One record and one upload may run at the same time.
set -eu
umask 077
: "${DEVICE:?is the producer that the token is for, such as sensor-17}"
: "${STATE:=/var/lib/sluice-device}" "${SLUICE_URL:=http://127.0.0.1:8470}" "${STREAM:=readings}"
mkdir -p "$STATE/spool" "$STATE/refused"

# persist PATH... Where sync takes no paths, it writes out everything.
persist() { sync "$@" 2>/dev/null || sync; }

# save FILE replaces it with standard input, wholly or not at all.
save() {
  cat >"$STATE/$1.new"
  persist "$STATE/$1.new"
  mv "$STATE/$1.new" "$STATE/$1"
  persist "$STATE"
}

record() {
  # A device that has lost its counter must not go on under its old name.
  if [ ! -s "$STATE/counter" ]; then
    od -An -N8 -tx1 /dev/urandom | tr -d ' ' | save install
    echo 1000000000 | save counter # Every sequence is as long, so the spool sorts.
  fi
  # The number is used up first. A power cut then leaves a gap, which is harmless.
  sequence=$(($(cat "$STATE/counter") + 1))
  echo "$sequence" | save counter
  save batch
  mv "$STATE/batch" "$STATE/spool/$sequence"
  persist "$STATE/spool" "$STATE" "$STATE/.."
}

# The token stays off command lines, where other users could read it.
renew_token() {
  token=$(sh -c "${TOKEN_COMMAND:?must print a token from the back end}") || exit 1
  echo "Authorization: Bearer $token" | save authorization
}

# post FILE prints the HTTP status, which is 000 if there was no answer.
post() {
  curl --silent --show-error --max-time 60 --output "$STATE/answer" --write-out '%{http_code}' \
    --header "@$STATE/authorization" \
    --header "Sluice-Producer: $DEVICE:$(cat "$STATE/install")" \
    --header "Sluice-Sequence: ${1##*/}" \
    --data-binary "@$1" "$SLUICE_URL/v1/streams/$STREAM/rows" || true
}

upload() {
  for batch in "$STATE"/spool/*; do
    [ -e "$batch" ] || break
    [ -s "$STATE/authorization" ] || renew_token
    status=$(post "$batch")
    if [ "$status" = 401 ]; then
      renew_token
      status=$(post "$batch")
    fi
    case $status in
    200) rm "$batch" ;;
    409 | 413 | 415 | 422) set_aside "$batch" ;;
    400) if grep -q '"unreadable"' "$STATE/answer"; then set_aside "$batch"; else give_up; fi ;;
    *) give_up ;;
    esac
    # The gateway recognises only the last 16 batches, so no more may come back.
    persist "$STATE/refused" "$STATE/spool"
  done
}

# set_aside FILE keeps a batch that no retry will mend from holding up the rest.
set_aside() {
  echo "batch ${1##*/} was refused, and is kept in $STATE/refused: $(cat "$STATE/answer")" >&2
  mv "$1" "$STATE/refused"
}

give_up() {
  [ "$status" = 000 ] || echo "the gateway answered $status: $(cat "$STATE/answer")" >&2
  exit 1
}

case ${1:-} in
record) record ;;
upload) upload ;;
*)
  echo "usage: $0 record|upload" >&2
  exit 2
  ;;
esac
