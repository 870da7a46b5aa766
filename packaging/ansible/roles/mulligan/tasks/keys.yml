# Each host gets what `mulligan export` gives it and no more. Every task that holds a key has no_log.
- name: Hand out the config and the keys
  vars:
    mulligan_servers: "{{ mulligan_lease_hosts | union(mulligan_settings.other_controllers | default([])) }}"
    mulligan_own: >-
      {{ mulligan_exports.path }}/{{ 'host-' ~ inventory_hostname if inventory_hostname in mulligan_servers else 'all' }}/
  block:
    - name: Read them on the controller
      delegate_to: "{{ mulligan_controller }}"
      run_once: true
      block:
        - name: Make a private folder
          ansible.builtin.tempfile:
            state: directory
          register: mulligan_exports
          changed_when: false

        - name: Export the workers' files
          ansible.builtin.command:
            argv: [mulligan, export, "{{ mulligan_exports.path }}/all"]
          changed_when: false

        - name: Export the files of each lease host and other controller
          ansible.builtin.command:
            argv: [mulligan, export, "{{ mulligan_exports.path }}/host-{{ item }}", --host, "{{ item }}"]
          loop: "{{ mulligan_servers | difference([mulligan_controller]) }}"
          changed_when: false

        - name: List the files
          ansible.builtin.find:
            path: "{{ mulligan_exports.path }}"
            recurse: true
          register: mulligan_listed

        - name: Read the files
          ansible.builtin.slurp:
            src: "{{ item.path }}"
          loop: "{{ mulligan_listed.files }}"
          register: mulligan_read
          no_log: true
      always:
        - name: Remove the private folder
          ansible.builtin.file:
            path: "{{ mulligan_exports.path }}"
            state: absent
          changed_when: false
          when: mulligan_exports.path is defined

    - name: Make the folders
      ansible.builtin.file:
        path: "{{ item.key }}"
        state: directory
        owner: root
        mode: "{{ item.value }}"
      loop: "{{ {'/etc/mulligan': '0755', '/etc/mulligan/keys': '0700'} | dict2items }}"
      when: inventory_hostname != mulligan_controller

    - name: Write the files
      ansible.builtin.copy:
        content: "{{ item.content | b64decode }}"
        dest: /etc/mulligan/{{ item.source | replace(mulligan_own, '') }}
        owner: root
        group: root
        mode: "{{ item.item.mode }}"
      loop: "{{ mulligan_read.results | selectattr('source', 'contains', mulligan_own) }}"
      when: inventory_hostname != mulligan_controller
      no_log: true
      diff: false
