# An agent that may look at things and change nothing.
#
# A tool is a read if it declares `effect="read"` or is listed under `tools:` below. Any other tool
# counts as a write and is denied, so a new tool is off until somebody says what it does.
# In a folder with other rule files, this one allows every read that they do not deny or ask for.
version: 1
default: deny

tools:  # what is said here wins over a tool's own claim
  - tools: ["*.get_*", "*.list_*", "*.search_*", "*.read_*"]  # better: your tools, by name
    effect: read
  - tools: "*.get_or_create_*"  # sounds like a read, but is not
    effect: write

rules:
  - id: read-only.reads
    allow: "*"
    when: effect == "read"
  - id: read-only.secret-stores  # reading a secret is how it leaks
    deny: [secrets.*, vault.*, "*.get_secret*", "*.get_password*"]
    message: Secrets are off limits.
  - id: read-only.secret-files
    deny: "*.read_*file*"  # each tool that takes a `path`; a call without one is denied
    args:
      path|paths:
        path: ["**/.env*", "**/*.{pem,key,p12}", "**/.{ssh,aws,gnupg,kube}/**", "/proc/**"]
        except: ["**/.env*.{example,sample,template}"]
    message: Files that hold secrets are off limits.

limits:
  - id: read-only.searches  # catches a loop, or an attempt to copy everything
    tools: ["*.list_*", "*.search_*"]
    max: 500
    by: run
    then: ask

tests:
  - name: a tool that declares a read runs
    tool: reports.summary
    effect: read
    expect: allow
    rule: read-only.reads
  - name: a tool that is listed as a read runs
    tool: crm.search_contacts
    args: {query: Ann}
    expect: allow
  - name: a tool that says nothing is denied
    tool: crm.update_contact
    expect: deny
  - name: a write that is safe to repeat is still a write
    tool: crm.set_owner
    effect: idempotent
    expect: deny
  - name: a tool cannot claim to be a read against this file
    tool: crm.get_or_create_contact
    effect: read
    expect: deny
  - name: secret stores cannot be read
    tool: cloud.get_secret_value
    expect: deny
    rule: read-only.secret-stores
  - name: ordinary files can be read
    tool: fs.read_file
    args: {path: docs/guide.md}
    expect: allow
  - name: one secret file in a list denies the call
    tool: fs.read_multiple_files
    args: {paths: [README.md, deploy/.ssh/id_ed25519]}
    expect: deny
    rule: read-only.secret-files
