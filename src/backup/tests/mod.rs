mod simulation;
mod stored;
mod verifier;
mod world;
