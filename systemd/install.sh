#!/usr/bin/env bash
set -euo pipefail

usage() {
    cat <<'END'
Install Ninesight from this checkout as a service, or upgrade it. Settings, keys and data are kept.

usage: sudo systemd/install.sh node|host [--realsense] [--root DIR]

  node         a camera board: the slim package
  host         the daemon, on the Python in .python-version; it can run nodes too
  --realsense  add pyrealsense2; later upgrades keep it
  --root DIR   put the files under DIR, and leave users and services alone
END
}

fail() {
    echo "install.sh: $*" >&2
    exit 1
}

role='' root='' realsense=''
while (($#)); do
    case $1 in
        node | host) role=$1 ;;
        --realsense) realsense=yes ;;
        --root) root=$(realpath -m "${2:?--root needs a directory}") && shift ;;
        -h | --help) usage && exit ;;
        *) fail "unknown argument '$1'; see --help" ;;
    esac
    shift
done
[[ $role ]] || fail "say whether this machine is a node or the host; see --help"
[[ $root || $EUID == 0 ]] || fail "run this with sudo"

here=$(dirname "$(realpath "$0")")
checkout=$(dirname "$here") opt=$root/opt/ninesight site=$root/var/lib/ninesight
# Nodes use the system's Python, since apt installs picamera2 for no other.
python=${PYTHON:-/usr/bin/python3}
cd / # keeps the checkout's .python-version from redirecting pyenv's python3

can_import() {
    "$python" -I -c "import $1" 2>/dev/null
}

is_python_supported() {
    "$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))'
}

# Called as a condition, where `set -e` does not apply, so each step returns its own failure.
install_node() {
    local directory=$1 numpy
    local pip=("$directory/bin/python" -m pip install --quiet --disable-pip-version-check)
    shift
    is_python_supported && "$python" -m venv --system-site-packages "$directory" || return
    # picamera2 is compiled against the system's numpy, so nothing may replace that.
    mapfile -t numpy < <("$python" -I -c 'import numpy; print(f"numpy=={numpy.__version__}")' 2>/dev/null)
    if [[ $realsense ]] && ! can_import pyrealsense2; then
        "${pip[@]}" --only-binary :all: pyrealsense2 "${numpy[@]}" ||
            fail "pip found no pyrealsense2 wheel for $("$python" --version) on $(uname -m). Connect the RealSense to" \
                "an x86-64 machine, or build librealsense's Python bindings for $python, and run this again"
    fi
    "${pip[@]}" "$@" "${numpy[@]}" && "$directory/bin/python" -I -c 'import ninesight_edge.node'
}

# ProtectHome and PrivateTmp hide these directories from the service.
is_hidden_from_service() {
    [[ $1 != "$opt"/* && $1 =~ ^/(home|root|run/user|tmp|var/tmp)/ ]]
}

install_host() {
    local uv version interpreter
    if ! uv=$(command -v uv); then
        "$python" -m venv "$release/bootstrap"
        "$release/bootstrap/bin/python" -m pip install --quiet --disable-pip-version-check uv
        uv=$release/bootstrap/bin/uv
    fi
    version=$(<"$checkout/.python-version")
    export UV_PYTHON_INSTALL_DIR=$opt/python
    local find_python=("$uv" python find --no-project --system "$version")
    if ! interpreter=$(PATH=/usr/local/bin:/usr/bin:/bin "${find_python[@]}" 2>/dev/null) ||
        is_hidden_from_service "$(realpath "$interpreter")"; then
        "$uv" python install --quiet --no-bin "$version" ||
            fail "uv cannot download Python $version. Check the network, or install /usr/local/bin/python$version"
        interpreter=$("${find_python[@]}" --managed-python)
    fi
    "$uv" venv --quiet --no-project --allow-existing --python "$interpreter" "$release"
    # Hard links would share the modes of root's cache, and a cached wheel of the project can be out of date.
    UV_PROJECT_ENVIRONMENT=$release "$uv" sync --quiet --project "$checkout" --python "$interpreter" --locked \
        --no-dev --no-editable --compile-bytecode --link-mode copy --reinstall-package ninesight
    rm -rf "$release/bootstrap"
    "$release/bin/ninesight" --help >/dev/null
}

can_import ensurepip || fail "$python must have venv. Run: sudo apt install python3-venv"
[[ $role == host ]] || is_python_supported || fail "$python must be 3.11 or later"
[[ $role == host || ! -e $opt/current/bin/ninesight ]] || fail "this machine is a host; upgrade it as one"
for environment in "$opt/current" "$opt/current/node"; do
    if compgen -G "$environment/lib/*/site-packages/pyrealsense2" >/dev/null; then realsense=yes; fi
done

umask 022
mkdir -p "$opt"
exec {lock_descriptor}<"$opt"
flock --nonblock "$lock_descriptor" || fail "another installer is running"

# Each release has its own environment, so one that fails to install leaves the running one untouched.
release=$(mktemp -d "$opt/release-$(date +%Y%m%d)-XXXX")
trap 'rm -rf "$release"; echo "install.sh: nothing was changed" >&2' EXIT
chmod 755 "$release"
echo "Installing into $release"
if [[ $role == node ]]; then
    install_node "$release" "$checkout/edge" || fail "cannot install the node for $python"
elif install_node "$release/node" --only-binary :all: "$checkout/edge[opencv]"; then
    install_host
    ln -sfn ../node/bin/ninesight-node "$release/bin/ninesight-node"
else
    # A system Python that is too old or too new for the node's libraries must not prevent installing the daemon.
    if [[ $realsense ]] || can_import picamera2; then fail "cannot install the node for $python (3.11 or later)"; fi
    echo "install.sh: cannot install the node for $python; nodes on this host will use the daemon's Python" >&2
    rm -rf "$release/node"
    install_host
fi
sync --file-system "$release"
trap - EXIT

if [[ -L $opt/current ]]; then ln -sfn "$(readlink "$opt/current")" "$opt/previous"; fi
ln -sfn "$(basename "$release")" "$opt/next"
mv -T "$opt/next" "$opt/current"
for old in "$opt"/release-*; do
    [[ $old -ef $opt/current || $old -ef $opt/previous ]] || rm -rf "$old"
done

commands=(ninesight-node) units=(ninesight-node@.service)
if [[ $role == host ]]; then commands+=(ninesight) units+=(ninesight.service); fi
mkdir -p "$root/usr/local/bin" "$root/etc/ninesight"
for command in "${commands[@]}"; do ln -sfn "$opt/current/bin/$command" "$root/usr/local/bin/$command"; done
for unit in "${units[@]}"; do install -Dm644 "$here/$unit" "$root/etc/systemd/system/$unit"; done
install -Dm644 "$here/70-ninesight.rules" "$root/etc/udev/rules.d/70-ninesight.rules"
install -Dm644 "$here/ninesight.sysusers" "$root/etc/sysusers.d/ninesight.conf"
if [[ $role == host && ! -e $site/site.toml ]]; then
    mkdir -p "$(dirname "$site")"
    (umask 077 && "$release/bin/ninesight" init "$site" --lan >/dev/null)
fi

if [[ ! $root ]]; then
    systemd-sysusers ninesight.conf
    chown -R ninesight: /etc/ninesight
    udevadm control --reload
    udevadm trigger --subsystem-match=usb --subsystem-match=dma_heap
    systemctl daemon-reload
    systemctl try-restart 'ninesight-node@*.service'
    if [[ $role == host ]]; then
        chown -R ninesight: "$site"
        systemctl enable --quiet ninesight.service
        echo "Starting the daemon, which first compiles its kernels"
        systemctl restart ninesight.service
    fi
fi

if [[ $role == host ]]; then
    echo "Installed. Settings are in $site/site.toml. For each camera board, run:"
    echo "  sudo -u ninesight ninesight enroll CAMERA --config $site/site.toml"
    echo "  ssh -t BOARD sudo ninesight-node enroll    # paste the ticket at its prompt"
else
    echo "Installed. Once the host has enrolled this board, run: sudo systemctl enable --now ninesight-node@CAMERA"
fi
