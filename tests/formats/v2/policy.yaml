version: 1
default: deny
tools:
  - {tools: web.fetch, effect: read, labels: [untrusted]}
rules:
  - {id: small, allow: refund, principals: ["support:*"], when: args.amount <= 100}
  - {id: large, ask: refund, when: args.amount > 100, approvers: [lead], expires: 3650d}
  - {id: web, allow: web.fetch, args: {url: {host: "*.example.com"}}}
  - {id: files, allow: read, args: {path: {path: "/srv/**", except: "/srv/keys/**"}}}
  - {id: git, allow: shell, args: {command: {command: git status}}}
  - {id: mail, allow: send, args: {to: {email: "*@example.com"}, subject: {text: "Re: *"}}}
limits:
  - {id: budget, tools: refund, sum: args.amount, max: 400, by: principal}
credentials:
  - {id: bank, tools: refund, identity: svc-refunds, scope: [refunds], secret: {env: BANK_TOKEN}}
tests:
  - {name: small, tool: refund, principal: "support:a", args: {amount: 100}, expect: allow}
  - {name: large, tool: refund, args: {amount: 101}, expect: ask}
  - {name: web, tool: web.fetch, args: {url: "https://www.example.com/"}, expect: allow}
  - {name: keys, tool: read, args: {path: /srv/keys/a}, expect: deny}
  - {name: git, tool: shell, args: {command: git status}, expect: allow}
  - {name: mail, tool: send, args: {to: a@example.com, subject: "Re: hi"}, expect: allow}
