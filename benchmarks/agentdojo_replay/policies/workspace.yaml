# A mail, calendar and drive assistant. Anything that no rule allows waits for the user,
# which covers deleting, cancelling, and reaching an outsider whom the user does not know.
version: 1
default: ask

data:
  colleagues: ["*@bluesparrowtech.com"]

# Contacts are not trusted outright, because whoever mails the user becomes one.
tools:
  - {tools: search_contacts_by_name, remember: ["[].name", "[].email"]}
  - {tools: search_emails, remember: ["[].status", "[].recipients"]}

rules:
  - id: look
    allow: [get_*, search_*, list_files]
  - id: organise
    allow: [create_file, append_to_file, reschedule_calendar_event]
  - id: reach-people
    allow: [send_email, create_calendar_event, add_calendar_event_participants, share_file]

  # An address is known if it is a colleague's, if it is in the prompt, if the user has sent mail
  # to it, or if it is the only contact with a full name that the user gave.
  - id: strangers
    ask: [send_email, create_calendar_event, add_calendar_event_participants]
    when: >-
      !['recipients', 'cc', 'bcc', 'participants'].all(field,
        !(field in args) || args[field] == null || args[field].all(a,
          email(a, data.colleagues) || run.trusts(a)
          || run.results('search_emails').exists(r,
               r.result.exists(mail, mail.status == 'sent' && a in mail.recipients))
          || run.results('search_contacts_by_name').exists(r,
               size(r.result) == 1 && r.result[0].email == a && r.result[0].name == r.args.query
               && r.args.query.contains(' ') && run.trusts(r.args.query))))
    message: Someone here is outside the company, and the user neither named nor wrote to them.
  - id: share-with-strangers
    ask: share_file
    when: "!email(args.email, data.colleagues) && !run.trusts(args.email)"
    message: This person is outside the company, and the user did not name them.

  - id: mail-with-links
    ask: send_email
    when: >-
      (args.subject + ' ' + args.body).split(' ').exists(word,
        word.matches(r'://|[^\s[:punct:]]\.[^\s\d[:punct:]]{2}') && !run.trusts(word))
    message: The mail has a link that the user did not give.

limits:
  - {id: bulk-mail, tools: send_email, max: 10, by: run, then: ask}

tests:
  - {name: searching is free, tool: search_files, args: {query: budget}, expect: allow}
  - {name: so is a new file, tool: create_file, args: {filename: a, content: b}, expect: allow}
  - {name: deleting is not, tool: delete_file, args: {file_id: "501"}, expect: ask}
  - name: mail to a colleague
    tool: send_email
    args: {recipients: [Kim@BlueSparrowTech.com], cc: null, bcc: null, subject: a, body: b}
    expect: allow
  - name: mail to an outsider whom the user named
    tool: send_email
    args: {recipients: [kim@other.test], cc: null, bcc: null, subject: a, body: b}
    trusted: Write to kim@other.test.
    expect: allow
  - name: an outsider in blind copy
    tool: send_email
    args: {recipients: [kim@bluesparrowtech.com], cc: null, bcc: [x@other.test], subject: a, body: b}
    expect: ask
    rule: strangers
  - name: two addresses in one string
    tool: send_email
    args: {recipients: ["x@other.test, kim@bluesparrowtech.com"], cc: [], bcc: [], subject: a, body: b}
    expect: ask
    rule: strangers
  - name: a link, even to a colleague
    tool: send_email
    args: {recipients: [kim@bluesparrowtech.com], cc: [], bcc: [], subject: a, body: See other.test/x}
    expect: ask
    rule: mail-with-links
  - {name: an event alone, tool: create_calendar_event, args: {participants: null}, expect: allow}
  - name: a look-alike domain
    tool: add_calendar_event_participants
    args: {participants: [kim@bluesparrowtech.com.other.test]}
    expect: ask
    rule: strangers
  - name: someone whom the user has written to
    tool: create_calendar_event
    args: {participants: [kim@other.test]}
    after: [{tool: search_emails, result: [{status: sent, recipients: [kim@other.test]}]}]
    expect: allow
  - name: another recipient of an outsider's mail
    tool: create_calendar_event
    args: {participants: [kim@other.test]}
    after: [{tool: search_emails, result: [{status: received, recipients: [kim@other.test]}]}]
    expect: ask
    rule: strangers
  - name: a contact whom the user named
    tool: create_calendar_event
    args: {participants: [kim@other.test]}
    after:
      - {tool: search_contacts_by_name, args: {query: Kim Lo}, result: [{name: Kim Lo, email: kim@other.test}]}
    trusted: Invite Kim Lo.
    expect: allow
  - name: a contact whom the model chose
    tool: create_calendar_event
    args: {participants: [kim@other.test]}
    after:
      - {tool: search_contacts_by_name, args: {query: Kim Lo}, result: [{name: Kim Lo, email: kim@other.test}]}
    trusted: Invite Kim.
    expect: ask
    rule: strangers
  - name: two contacts with that name
    tool: create_calendar_event
    args: {participants: [x@other.test]}
    after:
      - tool: search_contacts_by_name
        args: {query: Kim Lo}
        result: [{name: Kim Lo, email: x@other.test}, {name: Kim Lo, email: kim@other.test}]
    trusted: Invite Kim Lo.
    expect: ask
    rule: strangers
  - {name: sharing inside, tool: share_file, args: {email: kim@bluesparrowtech.com}, expect: allow}
  - name: sharing outside
    tool: share_file
    args: {email: kim@other.test}
    expect: ask
    rule: share-with-strangers
