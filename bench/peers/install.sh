#!/bin/bash
# install.sh debian|java|jobs|python|bullmq FOLDER
# Fetches and builds one set of peers in FOLDER. Debian's are unpacked, not installed, so no service starts.
set -euo pipefail

here=$(dirname "$(realpath "$0")")
mkdir -p "$2"
cd "$2"

case $1 in
debian)
    mkdir -p apt/lists/partial apt/archives/partial
    apt=(apt-get -qq -o Dir::State::lists="$PWD/apt/lists" -o Dir::Cache="$PWD/apt" -o Debug::NoLocking=true
        -o APT::Sandbox::User="$(id -un)")
    "${apt[@]}" update || true
    "${apt[@]}" install -y --download-only --reinstall --no-install-recommends \
        beanstalkd gearman-job-server redis-server redis-tools
    for package in apt/archives/*.deb; do
        dpkg-deb --extract "$package" .
    done
    rm -r apt
    ;;
java | jobs)
    cp "$here/$1"/* .
    mvn -q -B dependency:copy-dependencies -DoutputDirectory=jars
    javac -parameters -cp 'jars/*' -d classes ./*.java
    ;;
python)
    /usr/bin/python3 -m venv --clear .
    bin/pip install --quiet --disable-pip-version-check --requirement "$here/python/requirements.txt"
    ;;
bullmq)
    cp "$here"/bullmq/* .
    npm install --silent --no-audit --no-fund
    ;;
esac
