- name: Make the folder for the config
  ansible.builtin.file:
    path: /etc/mulligan
    state: directory
    mode: "0755"

- name: Write mulligan.yaml
  ansible.builtin.copy:
    content: |
      # Ansible writes this file. Change mulligan_settings instead.
      {{ mulligan_basics | combine(mulligan_settings, recursive=true) | to_nice_yaml(indent=2) }}
    dest: /etc/mulligan/mulligan.yaml
    owner: root
    mode: "0644"
    # `init` in a throw-away folder refuses a bad file before it can replace a good one.
    validate: >-
      sh -c 'folder=$(mktemp -d) && cp "$0" "$folder/mulligan.yaml" &&
      mulligan --config-dir "$folder" init {{ mulligan_scheduler }}; status=$?; rm -r "$folder"; exit $status' %s
  vars:
    mulligan_basics:
      scheduler: "{{ mulligan_scheduler }}"
      controller: "{{ ansible_facts.nodename }}"
      failover:
        lease_hosts: "{{ mulligan_lease_hosts }}"

- name: Issue the keys that are missing
  ansible.builtin.command: mulligan init {{ mulligan_scheduler }}
  register: mulligan_init
  changed_when: "'Wrote' in mulligan_init.stdout"
