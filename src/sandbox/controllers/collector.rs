//! What Kubernetes' garbage collector would do, for the kinds that the stand-ins watch.

use serde_json::json;

use super::object::{Object, text};
use super::world::{Result, World};

const FOREGROUND: &str = "foregroundDeletion";
const ORPHAN: &str = "orphan";

/// Says whether it changed the object, which the caller must then leave for the next pass.
pub async fn collect(world: &mut World, object: &Object) -> Result<bool> {
    if !object.is_deleting() {
        let abandoned = is_abandoned(world, object).await?;
        if abandoned {
            world.delete(object).await?;
        }
        return Ok(abandoned);
    }
    let Some(policy) = [FOREGROUND, ORPHAN].into_iter().find(|policy| object.finalizers().contains(&json!(policy)))
    else {
        return Ok(false);
    };
    let dependents: Vec<_> = world.dependents(object).cloned().collect();
    let done = policy == ORPHAN || dependents.is_empty();
    for mut dependent in dependents {
        if policy == ORPHAN {
            let others: Vec<_> = dependent.owners().iter().filter(|o| o["uid"] != object.uid()).cloned().collect();
            world.patch(&mut dependent, json!({"metadata": {"ownerReferences": others}})).await?;
        } else {
            world.delete(&dependent).await?;
        }
    }
    if done {
        world.release(object.clone(), policy).await?;
    }
    Ok(done)
}

async fn is_abandoned(world: &World, object: &Object) -> Result<bool> {
    let mut missing = Vec::new();
    for owner in object.owners() {
        let Some(kind) = super::watched().find(|kind| owner["kind"] == kind.name) else { return Ok(false) };
        let (key, uid) = (object.sibling(kind, text(&owner["name"])), text(&owner["uid"]));
        if world.get(&key).is_some_and(|known| known.uid() == uid) {
            return Ok(false);
        }
        missing.push((key, uid));
    }
    for (key, uid) in &missing {
        if world.exists(key, uid).await? {
            return Ok(false);
        }
    }
    Ok(!missing.is_empty())
}
