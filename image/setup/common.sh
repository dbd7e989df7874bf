# shellcheck shell=bash disable=SC2034 # the variables are for the scripts that source this
# What the set-up scripts share. Nothing is ever installed on the host: all goes into the cache.
set -euo pipefail

cache=${TRIVET_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/trivet}
mirror=${TRIVET_MIRROR:-http://deb.debian.org/debian}
setup=$(dirname "$(realpath "${BASH_SOURCE[0]}")")

say() { printf '  %-6s %s\n' "$1" "${*:2}" >&2; }

die() {
    echo "${0##*/}: $*" >&2
    exit 1
}

# once FOLDER COMMAND...: COMMAND fills FOLDER.part, which then becomes FOLDER. Checkouts that share
# the cache wait for each other, and an interrupted attempt leaves nothing that looks finished.
once() {
    local folder=$1
    [[ -d $folder ]] && return
    mkdir -p "$(dirname "$folder")"
    (
        flock 9
        [[ -d $folder ]] && exit
        rm -rf "$folder.part"
        mkdir "$folder.part"
        cd "$folder.part"
        "${@:2}" >&2 </dev/null
        touch .
        mv "$folder.part" "$folder"
    ) 9>"$folder.lock"
}

# A short name for some text, so that a changed recipe gets a new folder.
digest() { sha256sum | cut -c1-12; }

# True where the host's own packages are too old and Debian 13's stand in for them.
tools_are_private() {
    case ${TRIVET_TOOLS:-} in
    private) return 0 ;;
    system) return 1 ;;
    esac
    grep -qE '^(VERSION|UBUNTU)_CODENAME="?(bookworm|jammy|noble)' /etc/os-release
}

# unpack_debian SUITES PACKAGE...: unpacks packages and all they depend on into the current folder,
# through an apt state of its own. The host's proxy settings apply; its sources and hooks do not.
unpack_debian() {
    local keyring=/usr/share/keyrings/debian-archive-keyring.gpg state=$PWD/.apt suite deb
    [[ -f $keyring ]] || die "install the package debian-archive-keyring"
    mkdir -p "$state"/{lists/partial,archives/partial,none}
    touch "$state/status"
    for suite in $1; do
        echo "deb [arch=amd64 target=Packages signed-by=$keyring] $mirror $suite main"
    done >"$state/sources.list"
    cat >"$state/apt.conf" <<CONF
Dir::Etc { SourceList "$state/sources.list"; SourceParts "$state/none"; };
Dir::Etc { Preferences "$state/status"; PreferencesParts "$state/none"; };
Dir::State { Lists "$state/lists"; status "$state/status"; extended_states "$state/extended"; };
Dir::Cache "$state";
APT { Install-Recommends "false"; Default-Release ""; Sandbox::User "$(id -un)"; };
Acquire::Retries "3";
Debug::NoLocking "true";
#clear APT::Update;
CONF
    apt-get -c "$state/apt.conf" -qq update --error-on=any
    apt-get -c "$state/apt.conf" -qq install --download-only "${@:2}"
    for deb in "$state"/archives/*.deb; do
        dpkg-deb --extract "$deb" .
        dpkg-deb --show "$deb" >>VERSIONS
    done
    rm -rf "$state"
}
