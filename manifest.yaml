# Creates the Slack app: api.slack.com/apps, "Create New App", "From a manifest".
display_information:
  name: Countersign
  description: Runs your workflows, and asks a person before anything is sent.
  background_color: "#14532d"
features:
  bot_user:
    display_name: Countersign
    always_online: true
  app_home:
    home_tab_enabled: true
    messages_tab_enabled: true
    messages_tab_read_only_enabled: false
  slash_commands:
    # Both do the same. If Slack refuses the name /workflows, or another app has it, remove that entry.
    - command: /workflows
      description: Run a workflow, or see what waits for you
      usage_hint: run SLUG key=value | pending | runs | help
      should_escape: true
    - command: /countersign
      description: Run a workflow, or see what waits for you
      usage_hint: run SLUG key=value | pending | runs | help
      should_escape: true
oauth_config:
  scopes:
    bot:
      - commands
      - chat:write # cards, summaries and approved messages, only where the bot has been invited
      - users:read # tells admins, members, guests and outsiders apart
      - usergroups:read # user groups as approvers
      - channels:read # who is in a channel, and whether outsiders share it
      - groups:read # the same for private channels
      - im:read # the same for the bot's own DMs
      - channels:history # looks for a message whose outcome is uncertain
      - groups:history # the same for private channels
      - im:history # hears DMs to the bot
      - im:write # cards by DM
      - app_mentions:read # hears "@Countersign open Workflows"
      - files:read # imports a workflow
      - files:write # exports a workflow
settings:
  socket_mode_enabled: true
  interactivity:
    is_enabled: true
  event_subscriptions:
    bot_events:
      - app_home_opened
      - app_mention
      - message.im
  org_deploy_enabled: false
  token_rotation_enabled: false
