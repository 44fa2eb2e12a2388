# A coding agent that works in one project: the folder that the gateway is started in.
#
# Rename these tools and arguments to match yours, then run `wal-gateway policy test`:
#   files.read(path)   files.list(path)     files.write(path, content)
#   files.delete(path) files.move(source, destination)
#   shell.run(command) web.fetch(url)       web.search(query)
#
# Path rules see only the file tools, and a test runner runs whatever the agent has written.
# These rules stop mistakes. To contain a hostile agent, run it in a container as well.
version: 1
default: ask

tools:
  - tools: [files.read, files.list, files.search, agent.*]
    effect: read
  - tools: [web.fetch, web.search]
    effect: read
    labels: [untrusted]  # a page can hold instructions
    timeout: 30s
  - tools: shell.run
    compare: [command]  # another command line is another operation, not a rewording

rules:
  - id: coding.conversation
    allow: agent.*

  # Files
  - id: coding.project-files
    allow: files.*
    args:
      path|source|destination: {path: ["./**"]}
  - id: coding.outside-project
    deny: files.*
    args:
      path|source|destination: {path: ["/**"], except: ["./**"]}
    message: Only files in the project folder can be used.
  - id: coding.secret-files
    deny: files.*
    args:
      path|source|destination:
        path: ["**/.env*", "**/*.{pem,key,p12}", "**/.{netrc,npmrc,pypirc}", "**/.{ssh,aws}/**"]
        except: ["**/.env*.{example,sample,template}"]
    message: Files that hold secrets are off limits.
  - id: coding.git-internals  # hooks and settings there run as you
    deny: [files.write, files.move, files.delete]
    args:
      path|source|destination: {path: ["**/.git/**"]}
    message: Use git commands to change the repository.
  - id: coding.guarded-files  # add the folder that holds this policy and the log
    ask: [files.write, files.move, files.delete]
    args:
      path|source|destination: {path: [".github/**", "./.gitlab-ci.yml", "policies/**"]}
  - id: coding.whole-project
    ask: [files.move, files.delete]
    args:
      path|source|destination: {path: ["."]}

  # Shell. `cat` and `grep` are left out because they would read past the file rules.
  - id: coding.routine-commands
    allow: shell.run
    args:
      command:
        command:
          - pwd
          - ls
          - wc
          - git status
          - git diff
          - git log
          - git show
          - git add
          - git commit
          - git switch
          - git fetch
          - git branch --list
          - pytest
          - ruff
          - mypy
          - npm test
          - npm run lint
          - cargo test
          - go test
          - make test
        except:  # options that reach other files or programs, or skip checks
          - git --output
          - git diff --no-index
          - git fetch --upload-pack
          - git commit --no-verify
          - git commit -n
          - git add --force
          - git add -f
          - git switch --discard-changes
          - git switch -f
  - id: coding.commands-to-confirm
    ask: shell.run
    args:
      command:
        command:
          - git push
          - git pull
          - git merge
          - git rebase
          - git reset
          - git restore
          - git clean
          - rm
          - pip install
          - uv add
          - npm install
          - cargo add
    expires: 1h
  - id: coding.forbidden-commands
    deny: shell.run
    args:
      command:
        command: [sudo, git push --force, git push -f, npm publish, cargo publish, twine upload]
    message: Leave this command to a person.

  # Web. A URL can carry data out, so only sites where strangers cannot read requests are free.
  - id: coding.search
    allow: web.search
  - id: coding.documentation
    allow: web.fetch
    args:
      url: {host: [docs.python.org, developer.mozilla.org, docs.rs, pkg.go.dev]}
  - id: coding.other-sites
    ask: web.fetch
    args:
      url: {host: ["*"], except: [docs.python.org, developer.mozilla.org, docs.rs, pkg.go.dev]}
  - id: coding.private-network
    deny: web.fetch
    args:
      url:
        host:
          - localhost
          - "*.localhost"
          - "*.internal"
          - 0.0.0.0/8
          - 10.0.0.0/8
          - 127.0.0.0/8
          - 169.254.0.0/16
          - 172.16.0.0/12
          - 192.168.0.0/16
          - "::/127"
          - fc00::/7
          - fe80::/10
    message: Addresses on the private network are off limits.

limits:
  - id: coding.deletions  # catches a loop that has gone wrong
    tools: files.delete
    max: 50
    by: run
    then: ask

tests:
  - {name: a plan can be kept, tool: agent.TodoWrite, expect: allow}
  - name: project files can be written
    tool: files.write
    args: {path: src/app.py, content: ""}
    expect: allow
    rule: coding.project-files
  - name: a file cannot be moved out of the project
    tool: files.move
    args: {source: README.md, destination: ../README.md}
    expect: deny
    rule: coding.outside-project
  - name: an environment file cannot be read
    tool: files.read
    args: {path: api/.env.local}
    expect: deny
    rule: coding.secret-files
  - name: its example can
    tool: files.read
    args: {path: api/.env.example}
    expect: allow
  - name: git hooks cannot be written
    tool: files.write
    args: {path: .git/hooks/pre-commit, content: ""}
    expect: deny
    rule: coding.git-internals
  - name: a change to CI needs approval
    tool: files.write
    args: {path: .github/workflows/ci.yml, content: ""}
    expect: ask
    rule: coding.guarded-files
  - name: one file can be deleted
    tool: files.delete
    args: {path: build/out.txt}
    expect: allow
  - name: deleting the project needs approval
    tool: files.delete
    args: {path: src/..}
    expect: ask
    rule: coding.whole-project
  - name: routine commands can be chained
    tool: shell.run
    args: {command: "pytest -q 2>&1 && git add -A && git commit -m 'Fix #12'"}
    expect: allow
    rule: coding.routine-commands
  - name: an unlisted command cannot ride along
    tool: shell.run
    args: {command: git status && touch x}
    expect: ask
  - name: a routine command cannot write a file
    tool: shell.run
    args: {command: git log --output=notes.txt}
    expect: ask
  - name: a push needs approval
    tool: shell.run
    args: {command: git push origin main}
    expect: ask
    rule: coding.commands-to-confirm
  - name: a forced push is denied, however it is spelt
    tool: shell.run
    args: {command: git -C . push origin main -uf}
    expect: deny
    rule: coding.forbidden-commands
  - name: the web can be searched
    tool: web.search
    args: {query: asyncio timeout}
    expect: allow
    rule: coding.search
  - name: documentation can be fetched
    tool: web.fetch
    args: {url: "https://docs.python.org/3/library/asyncio.html"}
    expect: allow
    rule: coding.documentation
  - name: another site needs approval
    tool: web.fetch
    args: {url: "https://blog.example/?from=docs.python.org"}
    expect: ask
    rule: coding.other-sites
  - name: the private network is denied
    tool: web.fetch
    args: {url: "http://10.1.2.3:8080/admin"}
    expect: deny
    rule: coding.private-network
