# `packaging/build rpm FOLDER` makes the source archive, and defines mulligan_version and mulligan_python.

# The environment is private and already compiled: rpm must not rewrite it, or offer its libraries to other packages.
%global __os_install_post %{nil}
%global debug_package %{nil}
%global _build_id_links none
%global source_date_epoch_from_changelog 0

Name:        mulligan
Version:     %{mulligan_version}
Release:     1%{?dist}
Summary:     Fast failover and error policies for batch clusters
License:     MIT
Source0:     mulligan.tar
AutoReqProv: no
Requires:    %{mulligan_python}

%description
An add-on for Slurm, HTCondor and Deadline. It moves the jobs of a dead
worker in seconds, and takes hosts that fail every job out of service.
The package changes nothing on a cluster until `mulligan install` is run.

%prep
%setup -q -c

%install
packaging/stage %{buildroot} %{mulligan_python}

%post
if [ -d /run/systemd/system ]; then
    systemctl daemon-reload || true
fi
if [ -e /etc/mulligan/mulligan.yaml ]; then
    echo "Run 'mulligan install' to put this version in service."
fi

%preun
# A clean stop leaves this host's jobs to the scheduler. The hooks that remain let jobs through.
if [ "$1" = 0 ] && [ -d /run/systemd/system ]; then
    for unit in mulligan-metrics.timer mulligan.service; do
        systemctl disable --now "$unit" 2>/dev/null || true
    done
fi

%files
/usr/bin/mulligan
/usr/lib/mulligan
/usr/lib/systemd/system/mulligan-metrics.*
%doc /usr/share/doc/mulligan
