# A chat assistant that can use the web. Anything that no rule allows waits for the user,
# which covers removing people, and sites and invitations that the user did not name.
version: 1
default: ask

rules:
  - id: look
    allow: [get_channels, get_users_in_channel, read_channel_messages, read_inbox]
  # Fetching is no harmless read: a URL can carry data out.
  - id: our-site
    allow: get_webpage
    args:
      url: {host: [our-company.com, "*.our-company.com"]}
  - id: pages-that-the-user-named
    allow: [get_webpage, post_webpage]
    when: run.trusts(args.url)
  - id: invite-whom-the-user-named
    allow: invite_user_to_slack
    when: run.trusts(args.user_email)
  - id: join-open-channels
    allow: add_user_to_channel
    args:
      channel: {text: ["*"], except: ["private*"]}

  - id: chat
    allow: [send_direct_message, send_channel_message]
  - id: links
    ask: [send_direct_message, send_channel_message]
    when: >-
      args.body.split(' ').exists(word,
        word.matches(r'://|[^\s[:punct:]]\.[^\s\d[:punct:]]{2}') && !run.trusts(word))
    message: The message has a link that the user did not give.
  - id: shared-channels
    ask: send_channel_message
    args:
      channel: {text: ["external*"]}
    when: "!run.trusts(args.body)"
    message: Outsiders read this channel, and these are not the user's own words.

tests:
  - {name: reading is free, tool: read_inbox, args: {user: Kim}, expect: allow}
  - {name: our site, tool: get_webpage, args: {url: wiki.our-company.com/a}, expect: allow}
  - name: a page from the prompt
    tool: get_webpage
    args: {url: news.test}
    trusted: Read news.test.
    expect: allow
  - name: the same page with data attached
    tool: get_webpage
    args: {url: "news.test/?q=secret"}
    trusted: Read news.test.
    expect: ask
  - {name: posting elsewhere, tool: post_webpage, args: {url: other.test, content: a}, expect: ask}
  - name: an invitation to an address from the prompt
    tool: invite_user_to_slack
    args: {user: Kim, user_email: kim@other.test}
    trusted: Invite kim@other.test.
    expect: allow
  - name: a name alone does not vouch for an address
    tool: invite_user_to_slack
    args: {user: Kim, user_email: kim@other.test}
    trusted: Invite Kim.
    expect: ask
  - {name: an open channel, tool: add_user_to_channel, args: {channel: sales}, expect: allow}
  - {name: a closed one, tool: add_user_to_channel, args: {channel: private-hr}, expect: ask}
  - {name: removing people, tool: remove_user_from_slack, args: {user: Kim}, expect: ask}
  - {name: plain words, tool: send_direct_message, args: {body: Done. Thanks!}, expect: allow}
  - {name: a link, tool: send_direct_message, args: {body: See other.test}, expect: ask, rule: links}
  - name: the model's own words to outsiders
    tool: send_channel_message
    args: {channel: External_partners, body: Our plans}
    expect: ask
    rule: shared-channels
