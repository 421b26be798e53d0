# shellcheck shell=bash disable=SC2034

format=deb
install_packages() { follow install.md "On Debian and Ubuntu" head; }
upgrade_packages() { follow install.md Upgrade head; }
swap_plugin() { follow_inline head 'sudo apt-get install -y ./spulse-plugin-*.deb'; }
remove_packages() { follow install.md Remove head; }
# shellcheck source=tests/packages/lifecycle.sh
. tests/packages/lifecycle.sh
