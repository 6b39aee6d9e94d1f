#!/bin/sh
# Usage: install.sh VERSION DIRECTORY
# Unpacks a node's programs below DIRECTORY, and installs nothing on the machine:
# Kubernetes from conda-forge, and the rest from Debian.
set -eu
version=$1
root=$2

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
trap 'exit 1' INT TERM

# apt adds whichever libraries the machine lacks.
apt-get update -qq
apt-get install -qq --download-only --reinstall --no-install-recommends \
	-o Dir::Cache::archives="$work" -o APT::Sandbox::User=root \
	containerd runc containernetworking-plugins nftables iproute2
mkdir -p "$root"
for package in "$work"/*.deb; do
	dpkg -x "$package" "$root"
done

micromamba create --quiet --yes --prefix "$work/k8s" --override-channels --channel conda-forge "kubernetes-node=$version"
# make takes the kubelet to mean that all are there, so it comes last.
install -m 755 "$work/k8s/bin/kube-proxy" "$work/k8s/bin/kubelet" "$root/usr/bin"
