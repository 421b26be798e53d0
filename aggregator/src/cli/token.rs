//! `spulse token`

use std::io::{self, Write};

use anyhow::Result;
use spulse_proto::v1::{
    CreateTokenRequest, ListTokensRequest, RevokeTokenRequest, Token, tokens_client::TokensClient,
};

use super::{
    connect::Client,
    output::{self, Format, Table},
    words,
};
use crate::{auth::Allow, store::Mode};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Make a token and print it. It cannot be shown again
    Create {
        /// What to list and revoke it by, such as prometheus
        name: String,
        /// The cluster that it holds for, or several
        #[arg(
            short = 'M',
            long = "cluster",
            value_name = "NAME",
            value_delimiter = ',',
            required = true
        )]
        clusters: Vec<String>,
        /// What its holder may do
        #[arg(long, value_enum)]
        allow: Allow,
        #[command(flatten)]
        client: Client,
    },
    /// List the tokens
    List {
        /// How to print the answer
        #[arg(long, value_enum, default_value_t)]
        format: Format,
        #[command(flatten)]
        client: Client,
    },
    /// End a token at once, with the streams that it has open
    Revoke {
        /// The token's name
        name: String,
        #[command(flatten)]
        client: Client,
    },
}

/// A change takes the store's lock, so that it cannot go on behind a running daemon's back.
pub async fn run(command: Command) -> Result<()> {
    match command {
        Command::Create {
            name,
            clusters,
            allow,
            client,
        } => {
            let token = Some(Token {
                name,
                allow: allow.word().into(),
                clusters,
                create_time: 0,
            });
            let mut tokens = TokensClient::new(client.connect(Mode::Write).await?);
            let made = tokens
                .create_token(CreateTokenRequest { token })
                .await?
                .into_inner();
            Ok(writeln!(io::stdout(), "{}", made.secret)?)
        }
        Command::List { format, client } => {
            let mut tokens = TokensClient::new(client.connect(Mode::Read).await?);
            let tokens = tokens
                .list_tokens(ListTokensRequest {})
                .await?
                .into_inner()
                .tokens;
            output::print(format, &tokens, |out| {
                let mut table = Table::new(&["NAME", "ALLOW", "CLUSTERS", "CREATED"]);
                for token in &tokens {
                    table
                        .text(&token.name)
                        .text(&token.allow)
                        .text(&token.clusters.join(","));
                    table.text(&words::time(token.create_time));
                }
                table.write(out)
            })
        }
        Command::Revoke { name, client } => {
            TokensClient::new(client.connect(Mode::Write).await?)
                .revoke_token(RevokeTokenRequest { name })
                .await?;
            Ok(())
        }
    }
}
