//! Checks two handlers: one appends a line, and the other ensures that the line is there.
//!
//! It needs no broker: `cargo run --example idempotency`.

use fencepost_client::testing::Idempotency;
use tokio::sync::Mutex;
use tokio::task::yield_now;

#[tokio::main]
async fn main() {
    let ledger = Mutex::new(String::new());
    let reset = async || {
        ledger.lock().await.clear();
        Ok(())
    };
    let observe = async || Ok(ledger.lock().await.clone());

    let append = async |_| {
        ledger.lock().await.push_str("paid order 7\n");
        Ok(())
    };
    let appended = Idempotency::new(reset, append, observe).check().await;
    println!("{appended}\n");

    let ensure = async |_| {
        let mut ledger = ledger.lock().await;
        if !ledger.contains("paid order 7\n") {
            yield_now().await; // Stands for a call to the bank.
            ledger.push_str("paid order 7\n");
        }
        Ok(())
    };
    let ensured = Idempotency::new(reset, ensure, observe).assert_holds().await;
    println!("{ensured}\n");
    println!("append: {:?}, ensure: {:?}", appended.verdict, ensured.verdict);
}
