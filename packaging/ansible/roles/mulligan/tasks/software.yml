- name: Install mulligan's package
  when: mulligan_package | length > 0
  vars:
    mulligan_copy: /var/cache/{{ mulligan_package | basename }}
  block:
    - name: Copy the package
      ansible.builtin.copy:
        src: "{{ mulligan_package }}"
        dest: "{{ mulligan_copy }}"
        mode: "0644"

    # The apt module needs python3-apt, which a minimal host lacks.
    - name: Install the .deb
      ansible.builtin.command:
        argv: [env, LC_ALL=C, DEBIAN_FRONTEND=noninteractive, apt-get, install, --yes, "{{ mulligan_copy }}"]
      register: mulligan_apt
      changed_when: "'Setting up' in mulligan_apt.stdout"
      when: mulligan_package is search('deb$')

    - name: Install the .rpm
      ansible.builtin.dnf:
        name: "{{ mulligan_copy }}"
        disable_gpg_check: true  # for this file, which the site has built itself
      when: mulligan_package is search('rpm$') and not ansible_check_mode

- name: Give each lease host an etcd
  when: inventory_hostname in mulligan_lease_hosts
  block:
    - name: Look for etcd
      ansible.builtin.shell: command -v etcd || true
      register: mulligan_etcd
      changed_when: false
      check_mode: false

    - name: Install etcd
      ansible.builtin.package:
        name: "{{ mulligan_etcd_package }}"
      when: not mulligan_etcd.stdout

    # An etcd that was there before is the site's, and is left alone.
    - name: Stop the service that came with it, as mulligan starts its own member
      ansible.builtin.service:
        name: etcd
        state: stopped
        enabled: false
      when: not mulligan_etcd.stdout and not ansible_check_mode
