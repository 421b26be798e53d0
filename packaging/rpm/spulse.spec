# Builds with no network, from the source RPM that `make srpm` makes.
#
#   rpmbuild --rebuild spulse-*.src.rpm
#       the daemon and command line
#   rpmbuild --rebuild --without daemon --define 'slurm_source DIR' spulse-*.src.rpm
#       the plugin alone, for the Slurm source tree in DIR
#
# Define slurm_plugin_dir if Slurm's PluginDir is not the default below.
# `make packages` defines prebuilt, the folder of binaries that it has already compiled.

%bcond_without daemon
%{!?slurm_plugin_dir: %global slurm_plugin_dir %{_libdir}/slurm}
%{!?build_number: %global build_number 1}

%if %{defined slurm_source}
%global slurm_version %(awk '/^ *(Major|Minor|Micro):/ { print $2 }' '%{slurm_source}/META' | paste -sd.)
%global plugin plugin-slurm%(echo %{slurm_version} | cut -d. -f1,2)
%global plugin_home %{_prefix}/lib/spulse/slurm-%{slurm_version}
%endif

# The binaries carry no debug information, and distribution flags would turn on LTO for RocksDB.
%global debug_package %{nil}
%global _build_id_links none
# The files arrive stripped and compressed, so every distribution packs the same ones.
%global __os_install_post %{nil}
%undefine _auto_set_build_flags
%{!?_licensedir: %global _licensedir %{_datadir}/licenses}
%global __provides_exclude_from ^%{_prefix}/lib/spulse/

Name:           spulse
Version:        0.1.0
Release:        %{build_number}%{?dist}
Summary:        Monitoring and accounting for Slurm clusters
License:        Apache-2.0
Group:          Applications/System
Source0:        spulse-%{version}.tar.gz
%if %{undefined prebuilt}
Source1:        spulse-%{version}-vendor.tar.gz
BuildRequires:  cargo >= 1.90
BuildRequires:  clang-devel
BuildRequires:  gcc
%if %{with daemon}
# RocksDB is C++20.
%if 0%{?rhel} == 8
BuildRequires:  gcc-toolset-13-gcc-c++
%else
BuildRequires:  gcc-c++ >= 11
%endif
%endif
%endif
Requires:       tzdata
Requires(post): systemd
Requires(preun): systemd
Requires(postun): systemd

%description
Spulse tells a site what its cluster is doing, what it did and why jobs wait,
without slowing the scheduler.

This package holds the daemon, with its Prometheus metrics, dashboard and gRPC
API, and the command line. It needs no Slurm.

%if %{defined plugin}
%package %{plugin}
Summary:        Spulse plugin for Slurm %{slurm_version}
Release:        %{build_number}.slurm%{slurm_version}%{?dist}
License:        GPL-3.0-or-later
Group:          Applications/System
Provides:       spulse-plugin = %{version}
Conflicts:      spulse-plugin

%description %{plugin}
The library that slurmctld and compute nodes load to report to Spulse.

It depends on no Slurm package, so it never holds back an update. Under a
Slurm release that it does not fit, it still loads and asks to be rebuilt.
%endif

%prep
%if %{defined prebuilt}
%setup -q
%else
%setup -q -a 1
%endif

%build
mkdir out
%if %{defined prebuilt}
find '%{prebuilt}' -maxdepth 1 -type f -exec cp -t out {} +
%else
%if %{with daemon} && 0%{?rhel} == 8
. /opt/rh/gcc-toolset-13/enable
%endif
build() {
    CARGO_PROFILE_RELEASE_STRIP=symbols cargo build --frozen --release --target-dir target \
        --config vendor/config.toml --package "$1"
    cp "target/release/$2" out
}
cp vendor/*.notices out
%if %{with daemon}
build spulse spulse
%endif
%if %{defined plugin}
export SLURM_SOURCE='%{slurm_source}'
build spulse-plugin libspulse.so
%endif
%endif

%install
export DESTDIR=%{buildroot} PREFIX=%{_prefix} SLURM_PLUGIN_DIR='%{slurm_plugin_dir}'
%if %{with daemon}
packaging/install.sh spulse out/spulse
%endif
%if %{defined plugin}
packaging/install.sh plugin out/libspulse.so %{slurm_version}
chmod 755 %{buildroot}%{plugin_home}/libspulse.so
%endif

%if %{with daemon}
%post
systemd-sysusers spulse.conf
systemctl daemon-reload >/dev/null 2>&1 || :

%preun
if [ "$1" -eq 0 ]; then
    systemctl disable --now spulse.service >/dev/null 2>&1 || :
fi

%postun
systemctl daemon-reload >/dev/null 2>&1 || :
if [ "$1" -ge 1 ]; then
    systemctl try-restart spulse.service >/dev/null 2>&1 || :
fi

%files
%license LICENSE out/spulse.notices
%doc %{_datadir}/doc/spulse
%dir %{_sysconfdir}/spulse
%config(noreplace) %{_sysconfdir}/spulse/spulse.toml
%{_bindir}/spulse
%{_prefix}/lib/systemd/system/spulse.service
%{_prefix}/lib/sysusers.d/spulse.conf
%{_mandir}/man1/spulse*.1*
%{_datadir}/bash-completion
%{_datadir}/fish
%{_datadir}/zsh
%{_datadir}/spulse
%if %{defined plugin}
%exclude %{_datadir}/spulse/plugstack.conf.d
%endif
%endif

%if %{defined plugin}
# Not in post: when one plugin package replaces another, the old one's preun runs after that.
%posttrans %{plugin}
%{plugin_home}/plugin-setup activate

%preun %{plugin}
if [ "$1" -eq 0 ]; then
    %{plugin_home}/plugin-setup retire
fi

%files %{plugin}
%license plugin/LICENSE out/plugin.notices
%dir %{_prefix}/lib/spulse
%{plugin_home}
%dir %{_datadir}/spulse
%{_datadir}/spulse/plugstack.conf.d
%endif

%changelog
* Sat Jan 02 2027 The Spulse authors - 0.1.0-1
- First release. CHANGELOG.md lists the changes of each version.
