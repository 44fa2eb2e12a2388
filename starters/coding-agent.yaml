# A coding agent that works in one project. Relative paths start at the project's folder.
#
# Ordinary work inside the project runs. Secrets, Git's own files and the guard are off limits.
# You are asked about everything else, such as an unknown program or another folder.
#
# `wal-gateway hook install` gives a host's tools these names. For your own agent, rename them:
#   files.read(path)    files.list(path)     files.search(path, glob)   files.write(path)
#   files.delete(path)  files.move(source, destination)
#   shell.run(command, cwd, shell)           web.fetch(url)             web.search(query)
#   agent.NAME changes only the conversation. host.NAME and mcp.SERVER.TOOL are asked about.
#
# A test runner runs whatever the agent has written, so these rules stop mistakes and are no
# sandbox. To contain a hostile agent, run it in a container as well.
# After an edit, run `wal-gateway policy test`.
version: 1
default: ask

tools:
  - tools: [files.read, files.list, files.search, agent.*]
    effect: read
  - tools: files.search
    search: {in: path, glob: glob, gitignore: true}
  - tools: [web.fetch, web.search]
    effect: read
    labels: [untrusted]  # a page can hold instructions
    timeout: 30s
  - tools: shell.run
    shell: command  # so that rules can name command.paths and command.writes
    compare: [command, cwd]  # another line is another operation, not a rewording

rules:
  - id: coding.conversation
    allow: agent.*

  # Files, whether a file tool or a shell line names them
  - id: coding.project-files
    allow: files.*
    args:
      path|source|destination:
        path:
          - ./**
          - /tmp/*.{log,out}
          # Claude Code's plans, and where it keeps long output and that of background commands
          - ~/.claude/plans/**
          - ~/.claude/projects/*/*/tool-results/*
          - "**/claude-[0-9]*/*/*/tasks/*.output"
  - id: coding.outside-project
    ask: [files.*, shell.run]
    args:
      path|source|destination|command.paths:
        path: ["/**"]
        except:
          - ./**
          - /tmp/*.{log,out}
          - ~/.claude/plans/**
          - ~/.claude/projects/*/*/tool-results/*
          - "**/claude-[0-9]*/*/*/tasks/*.output"
    message: Paths inside the project's folder need no approval. Keep scratch files there too.
  - id: coding.secret-files
    deny: [files.*, shell.run]
    args:
      path|source|destination|command.paths:
        path:
          - "**/{.env,.env.*,.env-*,.env_*,.envrc,*.env,.dev.vars}"
          - "**/*.{pem,key,p12,pfx,jks,keystore,tfstate,tfstate.backup}"
          - "**/{.netrc,.npmrc,.pypirc,.pgpass,.git-credentials,id_rsa,id_ecdsa,id_ed25519}"
          - "**/{credentials,.credentials,secrets}.{json,yaml,yml,toml}"
          - "**/{.htpasswd,terraform.tfvars,service?account*.json,client_secret*.json}"
          - "**/.{ssh,aws,azure,gnupg,kube,envs}/**"
          - "~/.docker/config.json"
          - "~/.config/{gh,gcloud}/**"
          - "~/.codex/auth.json"
          - "/proc/*/environ"
          - <git-credentials>  # Git's settings, if they have a token, as a remote's URL can
        except:
          - "**/.env*.{example,sample,template}"
          - "./**/{site-packages,node_modules}/**"
    message: >-
      Files that hold secrets are off limits, and so is a search that would read one. Use a file
      such as .env.example, search a smaller folder, or name the kind of file, as in
      `grep -r --include='*.py'` or `rg -g '*.py'`. `test -f` tells whether one exists. If
      `git add` would take one in, add other files by name, or first list it in .gitignore. If Git
      would print one, use --stat, name other paths, or add `-- ':!FILE'`.
  - id: coding.git-internals  # hooks and settings there run as you
    deny: [files.write, files.move, files.delete, shell.run]
    args:
      path|source|destination|command.writes:
        path: ["**/.git/**", "~/.gitconfig", "~/.config/git/**"]
    message: Use git commands to change the repository.
  - id: coding.guarded-files  # these run later, when nobody is looking
    ask: [files.write, files.move, files.delete, shell.run]
    args:
      path|source|destination|command.writes:
        path:
          - ./.{github,husky,githooks,claude,codex}/**  # also if the folder itself is moved
          - ./**/.{husky,githooks,claude,codex}/**
          - ./{.gitlab-ci.yml,.pre-commit-config.yaml}
          - ./.vscode/tasks.json
          - ./policies/**
    message: Other files in the project can be changed without approval.

  # The guard itself
  - id: coding.guard-log
    deny: [files.*, shell.run]
    args:
      path|source|destination|command.paths:
        path: [<log>, "**/wal/{keys.json,log.db*}", "~/.local/state/wal-gateway/**"]
    message: The guard's log and keys are off limits. Search a folder that does not hold them.
  - id: coding.guard-settings
    deny: [files.write, files.move, files.delete, shell.run]
    args:
      path|source|destination|command.writes:
        path:
          - <policy>
          - "**/.claude/settings*.json"
          - "**/.codex/{hooks.json,config.toml}"
          - "**/{.mcp.json,.claude.json}"
          - "/etc/{claude-code,codex}/**"
          - "**/site-packages/wal_gateway/**"
    message: Only a person may change the guard's rules or the host's settings. Say what you need.
  - id: coding.guard-commands
    deny: shell.run
    args:
      command:
        command: [
          wal-gateway approve, wal-gateway reject, wal-gateway resolve, wal-gateway rollback,
          wal-gateway recover, wal-gateway halt, wal-gateway hook, wal-gateway token,
          wal-gateway revoke, wal-gateway keys, wal-gateway erase, wal-gateway console,
          wal-gateway tool-changes,
        ]
    message: Only a person may run the guard's commands. Say what you need, and wait.
  - id: coding.guard-code
    deny: shell.run
    args:
      command.code:
        text: [
          "*wal?gateway*approve*", "*wal?gateway*resolve*", "*wal?gateway*halt*",
          "*wal?gateway*hook*", "*wal?gateway*token*",
        ]
    message: Only a person may run the guard's commands. Say what you need, and wait.

  # Shell. Every command of a line must be listed, and the file rules apply to its paths.
  # To run scripts without being asked, add `python`, `node` or `./scripts/test.sh`.
  - id: coding.routine-commands
    allow: shell.run
    args:
      command:
        command: [
          # Redirections, and the variables that a line may set
          "<", ">", CI=, NO_COLOR=, FORCE_COLOR=, TERM=, TZ=, LANG=, LC_ALL=, DEBUG=, NODE_ENV=,
          PYTHONPATH=, PYTHONUNBUFFERED=, PYTHONDONTWRITEBYTECODE=, PYTHONHASHSEED=, MPLBACKEND=,
          DJANGO_SETTINGS_MODULE=, RUST_BACKTRACE=, RUST_LOG=, CGO_ENABLED=, FILE=, DIR=,
          # Launchers. What they launch must be listed too.
          timeout, time, nice, env, xargs, bash -c, bash -lc, sh -c, uv run, poetry run,
          pnpm exec, python -m, python3 -m, python3.10 -m, python3.11 -m, python3.12 -m,
          python3.13 -m, python3.14 -m,
          # Folders from which a listed program may be run
          .venv/bin/, venv/bin/, node_modules/.bin/,
          # The shell
          cd, pwd, echo, printf, "true", "false", ":", test, "[", exit, break, continue, set, export,
          sleep, date, seq, basename, dirname, which, type, command -v, uname, whoami, nproc,
          source .venv/bin/activate, source venv/bin/activate, . .venv/bin/activate,
          # Looking at files
          ls, tree, find, fd, stat, file, du, df, realpath, readlink, cat, head, tail, nl, wc, grep,
          egrep, rg, sed, awk, jq, sort, uniq, cut, tr, tac, paste, column, comm, diff, cmp, od,
          xxd, hexdump, strings, md5sum, sha256sum, shasum,
          # Changing files
          mkdir, rmdir, touch, tee, cp, mv, chmod +x,
          # Git. A final $ means that only options may follow.
          git status, git diff, git log, git show, git blame, git grep, git ls-files, git ls-tree,
          git rev-parse, git rev-list, git merge-base, git describe, git shortlog, git cat-file,
          git check-ignore, git reflog $, git remote $, git tag $, git branch $, git branch --list,
          git add, git mv, git commit, git switch, git checkout -b, git stash $, git stash list,
          git stash show, git stash pop, git fetch $, git fetch origin $, git fetch origin main $,
          git stash push, git stash apply, git remote get-url, git tag --list, git tag -l,
          git worktree list, git --version $, git show-ref, git for-each-ref, git branch --contains,
          git branch --merged, git submodule status,
          # Building, testing and checking
          pytest, unittest, py_compile, mypy, pyright, flake8, pylint, black, isort, ruff check,
          ruff format, ruff --version $, compileall, json.tool, coverage report, uv pip list,
          pip list, pip show, pip freeze, python --version $, python3 --version $, node --version $,
          python -V $, python3 -V $, node -v $, npm -v $, npm --version $, uv --version $,
          npm test, npm run test, npm run lint, npm run build, npm run typecheck, npm ls,
          pnpm test, pnpm lint, pnpm build, pnpm typecheck, yarn test, yarn lint, yarn build,
          pnpm run test, pnpm run lint, pnpm run build, pnpm run typecheck, yarn typecheck,
          yarn run test, yarn run lint, yarn run build, jest, vitest, eslint, prettier,
          node --test, tsc, npx tsc, npx jest, npx vitest, npx eslint, npx prettier,
          cargo test, cargo build, cargo check, cargo clippy, cargo fmt, cargo --version $,
          go test, go build, go vet, go fmt, go version, gofmt,
          make test $, make check $, make lint $, make build $,
        ]
        except: [  # options that lose work, skip checks or reach other programs
          find -delete, date --set, cp --link, cp --symbolic-link, pytest --basetemp,
          pytest --pastebin, mypy --install-types, uv run --with, npm --script-shell,
          git add --force, git mv --force, git commit --no-verify, git commit --amend,
          git switch --force-create, git switch --discard-changes, git checkout --force,
          git switch --merge, git switch --orphan, git branch --unset-upstream,
          git branch --set-upstream-to, git fetch --force, git fetch --prune-tags, git fetch --refmap, git stash --all,
        ]
    message: >-
      These run without approval: commands that read, search or edit the project's files; git
      status, diff, log, add, commit and switch; and the usual test runners and linters. Write paths
      out in full, without variables, and put a check in a test rather than in a script.
  - id: coding.commands-to-confirm
    ask: shell.run
    args:
      command:
        command: [
          git push, git pull, git merge, git rebase, git reset, git restore, git clean, git config,
          rm, pip install, uv add, npm install, cargo add,
        ]
    expires: 1h
    message: It deletes, installs, publishes or changes history. Run the rest of the line by itself.
  - id: coding.forbidden-commands
    deny: shell.run
    args:
      command:
        command: [sudo, git push --force, git push --mirror, git push -f, npm publish, cargo publish,
          twine upload, uv publish]
    message: Leave this command to a person. A push without force can be approved.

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
  - name: the guard's own code cannot be changed
    tool: files.write
    args: {path: .venv/lib/python3.12/site-packages/wal_gateway/hooks/client.py}
    expect: deny
    rule: coding.guard-settings
  - {name: a plan can be kept, tool: agent.TodoWrite, expect: allow}
  - {name: an unknown tool is asked about, tool: mcp.tracker.close_issue, expect: ask}
  - name: project files can be written
    tool: files.write
    args: {path: [src/app.py, README.md]}
    expect: allow
    rule: coding.project-files
  - name: moving a file out of the project needs approval
    tool: files.move
    args: {source: README.md, destination: ../README.md}
    expect: ask
    rule: coding.outside-project
  - name: an environment file cannot be read
    tool: files.read
    args: {path: api/.env.local}
    expect: deny
    rule: coding.secret-files
  - name: nor by a shell line
    tool: shell.run
    args: {command: cd config && cat prod.env}
    expect: deny
    rule: coding.secret-files
  - {name: its example can, tool: files.read, args: {path: api/.env.example}, expect: allow}
  - name: git hooks cannot be written
    tool: shell.run
    args: {command: echo exit > .git/hooks/pre-commit}
    expect: deny
    rule: coding.git-internals
  - name: a change to CI needs approval
    tool: files.write
    args: {path: .github/workflows/ci.yml}
    expect: ask
    rule: coding.guarded-files
  - {name: one file can be deleted, tool: files.delete, args: {path: build/out.txt}, expect: allow}
  - name: the keys cannot be read
    tool: files.read
    args: {path: wal/keys.json}
    expect: deny
    rule: coding.guard-log
  - name: the host's settings cannot be changed
    tool: files.write
    args: {path: .claude/settings.local.json}
    expect: deny
    rule: coding.guard-settings
  - name: the agent cannot approve its own call
    tool: shell.run
    args: {command: uv run python -m wal_gateway approve 12}
    expect: deny
    rule: coding.guard-commands
  - name: nor from a program
    tool: shell.run
    args: {command: "python -c 'from wal_gateway.cli import app; app([\"approve\", \"12\"])'"}
    expect: deny
    rule: coding.guard-code
  - name: routine commands can be chained
    tool: shell.run
    args: {command: "timeout 60 pytest -q 2>&1 | tail -5 && git add -A && git commit -m 'Fix #12'"}
    expect: allow
    rule: coding.routine-commands
  - name: an unknown program cannot ride along
    tool: shell.run
    args: {command: git status && terraform apply}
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
