//! Four agents with identities vote in a namespace that requires signatures. One of them lies.

use fencepost_client::trust::{Identity, Vote};
use fencepost_client::{Client, NamespaceOptions};

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    // Requiring signatures cannot be undone, so this makes a namespace of its own.
    let administrator = Identity::generate();
    let key = administrator.public_key().to_string();
    let builder = Client::builder().env().namespace(format!("vote-{key:.12}")).administrator(&key);
    let options = NamespaceOptions::new().require_signatures();
    let admin = builder.clone().identity(administrator).init(options).await?;

    let mut voters = Vec::new();
    for (name, lies) in [("first", false), ("second", false), ("third", true), ("fourth", false)] {
        let identity = Identity::generate();
        admin.agent(name).register(identity.public_key(), None).await?;
        let agent = builder.clone().identity(identity).connect().await?;
        let judge = move |text: String, _| async move {
            Ok(if text.contains("refund") != lies { "complaint" } else { "praise" })
        };
        voters.push(agent.worker("mail.classify").start(judge).await?);
    }

    let vote = admin.submit("mail.classify", "I want a refund.").vote(Vote::tolerating(1)).await?;
    let answer: String = vote.result().await?;
    let votes = vote.votes().await?;
    println!("{answer}, say {} of {}", votes.answers[0].agents.len(), votes.voters);
    futures::future::join_all(voters.iter().map(|voter| voter.shutdown())).await;
    Ok(())
}
